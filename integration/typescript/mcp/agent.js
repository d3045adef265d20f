import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { Client } from '@modelcontextprotocol/sdk/client/index.js'
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js'

export const patience = Number(process.env.SANDBAR_TEST_PATIENCE)

/** Starts `sandbar mcp` with flags, as an agent's application would. */
export async function connect(...flags) {
  // Without SANDBAR_DATA_URL, as most people will set it up.
  const { SANDBAR_URL, SANDBAR_API_KEY, SANDBAR_TEST_PROGRAM: command } = process.env
  const transport = new StdioClientTransport({ command, args: ['mcp', ...flags], env: { SANDBAR_URL, SANDBAR_API_KEY } })
  const client = new Client({ name: 'test', version: '1' })
  await client.connect(transport, { timeout: patience * 1000 })

  async function call(name, args = {}, options = {}) {
    const result = await client.callTool({ name, arguments: args }, undefined, { timeout: 2 * patience * 1000, ...options })
    const texts = result.content.filter((part) => part.type === 'text').map((part) => part.text)
    return { ...result, texts, text: texts.join('\n'), images: result.content.filter((part) => part.type === 'image') }
  }
  async function ok(name, args, options) {
    const result = await call(name, args, options)
    assert.ok(!result.isError, `${name}: ${result.text}`)
    return result
  }
  async function refused(name, args, words) {
    const result = await call(name, args)
    assert.ok(result.isError, `${name} succeeded: ${result.text.slice(0, 200)}`)
    assert.match(result.text, words)
    return result
  }
  return {
    client, pid: transport.pid, ok, refused,
    create: async (args) => (await ok('create_sandbox', args)).structuredContent.sandbox_id,
    list: async () => (await ok('list_sandboxes')).structuredContent.sandboxes,
    sh: async (sandbox_id, command, options) => (await ok('run_command', { sandbox_id, command, timeout_seconds: patience }, options)).text,
  }
}

/** Calls the native API as the agent's user. */
export async function api(method, path, body) {
  const response = await fetch(process.env.SANDBAR_URL + path, {
    method,
    body: body && JSON.stringify(body),
    headers: { Authorization: `Bearer ${process.env.SANDBAR_API_KEY}`, 'Content-Type': 'application/json', 'Idempotency-Key': randomUUID() },
  })
  return { status: response.status, ...(await response.json()) }
}

export async function eventually(what, done) {
  for (const deadline = Date.now() + patience * 1000; !(await done()); await sleep(250)) {
    assert.ok(Date.now() < deadline, `gave up waiting until ${what}`)
  }
}
