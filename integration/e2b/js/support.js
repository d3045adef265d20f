// What the tests share. integration/e2b_test.go runs them against a local stack.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'

// With these unset the SDK would call a public service.
for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL', 'E2B_VOLUME_API_URL']) {
  assert.equal(URL.parse(process.env[name])?.hostname, '127.0.0.1', `${name} must be a loopback URL; run these tests with \`make test-e2b\``)
}

export const LONG = 1_800_000
const PATIENCE = Number(process.env.SANDBAR_TEST_PATIENCE ?? 240) * 1000

/** Returns the first truthy result of probe. */
export async function eventually(probe) {
  for (const deadline = Date.now() + PATIENCE; ; await sleep(100)) {
    const result = await probe()
    if (result) return result
    assert.ok(Date.now() < deadline, 'gave up waiting')
  }
}
