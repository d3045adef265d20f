import assert from 'node:assert/strict'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { after, before, test } from 'node:test'
import { api, connect, eventually, patience } from './agent.js'

const flags = ['--template', 'base', '--allow', 'allowed.mcp.test', '--max-sandboxes', '1']
const pixel = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=='
let agent, sandbox_id

before(async () => {
  agent = await connect(...flags)
  sandbox_id = await agent.create({ name: 'work', env: { GREETING: 'héllo' } })
})
after(() => agent.client.close())

const sh = (command, options) => agent.sh(sandbox_id, command, options)
const sleepers = async () => (await api('GET', `/v1/sandboxes/${sandbox_id}/processes`)).data.filter((p) => p.command.join().includes('sleep 90'))
const snapshots = async () => (await api('GET', '/v1/snapshots')).data.map((snapshot) => snapshot.label).sort()

test('tools say what they do to the world', async () => {
  const { tools } = await agent.client.listTools()
  const having = (hint) => tools.filter((tool) => tool.annotations[hint]).map((tool) => tool.name).sort().join(' ')
  assert.equal(tools.length, 10)
  assert.equal(having('readOnlyHint'), 'list_files list_sandboxes read_file')
  assert.equal(having('destructiveHint'), 'checkpoint delete_sandbox rollback run_code run_command write_file')
  assert.equal(having('openWorldHint'), 'run_code run_command')
  assert.match(agent.client.getInstructions(), /only allowed\.mcp\.test.*suspended.*deleted after 24h/s)
})

test('a command gives both outputs and its exit code', async () => {
  const command = '[[ $PWD == /tmp ]] && echo "$GREETING $WHO"; printf "a\\xffb" >&2; cat; exit 3'
  const { text } = await agent.ok('run_command', { sandbox_id, command, cwd: '/tmp', env: { WHO: '$(id) "x"' }, timeout_seconds: patience })
  assert.equal(text, '--- stdout ---\nhéllo $(id) "x"\n--- stderr ---\na\uFFFDb\nexit code 3')
})

test('long output keeps its ends, and says what was cut', async () => {
  const text = await sh('seq 1 100000; echo end >&2')
  assert.match(text, /^--- stdout ---\n1\n2\n.*\[\.\.\. 572511 of 588895 bytes cut.*\n100000\n--- stderr ---\nend\nexit code 0$/s)
  assert.ok(text.length < 17000)
})

test('a timeout ends the command and keeps its output; a background job stays', async () => {
  await sh('sleep 800 >log 2>&1 &')
  let progress = 0
  const result = await agent.client.callTool(
    { name: 'run_command', arguments: { sandbox_id, command: 'echo begun; sleep 900 & sleep 901', timeout_seconds: 6 } },
    undefined, { timeout: patience * 1000, onprogress: () => progress++ })
  assert.ok(result.isError && progress > 0)
  assert.match(result.content[0].text, /begun\nThe command was killed after 6s/)
  assert.match(await sh('ps -o args= -C sleep'), /^--- stdout ---\nsleep 800\nexit/)
})

test('cancelling, closing and stopping the server each end the command', async () => {
  const ways = [(_, abort) => abort.abort(), (other) => other.client.close(), (other) => process.kill(other.pid, 'SIGTERM')]
  for (const end of ways) {
    const other = await connect(...flags)
    const abort = new AbortController()
    const ended = other.ok('run_command', { sandbox_id, command: 'sleep 902 & sleep 903', timeout_seconds: 3600 }, { signal: abort.signal }).catch(() => 'ended')
    try {
      await eventually('it runs', async () => (await sleepers()).length > 0)
      await end(other, abort)
      assert.equal(await ended, 'ended')
      await eventually('it is gone', async () => (await sleepers()).length === 0)
    } finally {
      await other.client.close()
    }
  }
  assert.doesNotMatch(await sh('ps -o args= -C sleep'), /sleep 90/)
})

test('files: text in parts, images, and binaries', async () => {
  const write = (path, content, base64) => agent.ok('write_file', { sandbox_id, path, content, base64 })
  const long = '€'.repeat(20000)
  await write('~/d/a b&?.txt', long)
  const first = await agent.ok('read_file', { sandbox_id, path: 'd/a b&?.txt' })
  const offset = Number(first.texts[1].match(/offset (\d+)/)[1])
  const second = await agent.ok('read_file', { sandbox_id, path: '/home/user/d/a b&?.txt', offset })
  assert.equal(first.texts[0] + second.text, long)
  await agent.refused('read_file', { sandbox_id, path: 'd/a b&?.txt', offset: 60001 }, /past the end/)

  await write('d/picture', pixel, true)
  assert.deepEqual((await agent.ok('read_file', { sandbox_id, path: 'd/picture' })).content, [{ type: 'image', mimeType: 'image/png', data: pixel }])
  await write('d/e/empty', '')
  assert.equal((await agent.ok('read_file', { sandbox_id, path: 'd/e/empty' })).text, '[the file is empty]')
  assert.match((await agent.ok('read_file', { sandbox_id, path: '/proc/meminfo' })).text, /^MemTotal/)
  await agent.refused('read_file', { sandbox_id, path: '/bin/true' }, /binary/)

  const { text } = await agent.ok('list_files', { sandbox_id, path: 'd', depth: 2 })
  assert.match(text, /a b&\?\.txt" 60000 bytes\n.*\/e" directory\n.*\/e\/empty" 0 bytes\n.*picture" 70 bytes\n$/)
  assert.match((await agent.ok('list_files', { sandbox_id })).text, /\/d" directory/)
})

test('bad arguments are tool errors that name the cause', async () => {
  for (const [tool, args, words] of [
    ['run_command', { sandbox_id }, /command/],
    ['run_command', { sandbox_id, command: ' ' }, /command is empty/],
    ['run_command', { sandbox_id, command: 7 }, /command.*string/],
    ['run_command', { sandbox_id, command: 'x'.repeat(200000) }, /over 100 KiB/],
    ['run_command', { sandbox_id, command: 'true', timeout_seconds: 0 }, /from 1 to 3600/],
    ['run_command', { sandbox_id, command: 'true', cwd: '/nowhere' }, /nowhere/],
    ['run_command', { sandbox_id: '../templates', command: 'true' }, /not an id/],
    ['run_code', { sandbox_id, code: '1' }, /no code interpreter.*run_command/],
    ['read_file', { sandbox_id, path: 'missing' }, /missing/],
    ['read_file', { sandbox_id, path: '/tmp' }, /directory/],
    ['read_file', { sandbox_id, path: '/dev/zero' }, /zero/],
    ['read_file', { sandbox_id, path: '' }, /path is empty/],
    ['write_file', { sandbox_id, path: '/etc/x', content: '' }, /permission denied/i],
    ['write_file', { sandbox_id, path: 'x', content: '!', base64: true }, /not base64/],
    ['write_file', { sandbox_id, path: 'x', content: 'x'.repeat((8 << 20) + 1) }, /limit of 8 MiB/],
    ['list_files', { sandbox_id, depth: 9 }, /from 1 to 8/],
    ['checkpoint', { sandbox_id, name: '' }, /1 to 48/],
    ['rollback', { sandbox_id, name: 'never' }, /no checkpoint "never"/],
    ['create_sandbox', { template: 'nope' }, /no template "nope".*base/],
    ['create_sandbox', { image: 'registry.example.test/app' }, /only images from docker.io\/library/],
    ['create_sandbox', { image: 'node:22', template: 'base' }, /not both/],
    ['create_sandbox', { network_policy: {} }, /network_policy/],
    ['create_sandbox', {}, /limit of 1 /],
  ]) {
    await agent.refused(tool, args, words)
  }
})

test('run_code bounds a broken interpreter, and hangs up on one that never ends', async () => {
  const script = `
import json, socket
server = socket.create_server(("127.0.0.1", 49999))
open("listening", "w").close()
for events, ends in (
    ([{"type": "stdout", "text": "x" * 20000}, {"type": "result", "png": "${pixel}"}, {"type": "result", "png": "AAAA"}], True),
    ([{"type": "stdout", "text": "begun"}], False),
):
    with server.accept()[0] as peer:
        peer.recv(9999)
        body = "".join(json.dumps(event) + "\\n" for event in events)
        peer.sendall(f"HTTP/1.1 200 OK\\r\\nConnection: close\\r\\n\\r\\n{body}".encode())
        if ends:
            peer.shutdown(socket.SHUT_WR)
        try:
            while peer.recv(9999): pass
        except ConnectionError: pass
open("hung-up", "w").close()`
  await agent.ok('write_file', { sandbox_id, path: 'broken.py', content: script })
  await sh('python3 -S broken.py >broken.log 2>&1 & until [ -e listening ]; do sleep 0.5; done')

  const { text, images } = await agent.ok('run_code', { sandbox_id, code: '1', timeout_seconds: patience })
  assert.match(text, /3616 of 20000 bytes cut.*not shown: the image is damaged/s)
  assert.deepEqual(images, [{ type: 'image', mimeType: 'image/png', data: pixel }])
  await agent.refused('run_code', { sandbox_id, code: '1', timeout_seconds: 2 }, /begun\n--- error ---\nThe cell was interrupted after 2s/)
  await sh('until [ -e hung-up ]; do sleep 0.5; done')
})

test('the user decides what can be reached', async () => {
  assert.match(await sh('getent hosts allowed.mcp.test denied.mcp.test'), /^--- stdout ---\n\S+ +allowed\.mcp\.test\nexit code 2$/)

  const closed = await connect()
  try {
    assert.match(closed.client.getInstructions(), /no network access/)
    assert.ok((await closed.client.listTools()).tools.every((tool) => tool.annotations.openWorldHint === false))
    await closed.refused('run_command', { sandbox_id, command: 'true' }, /other network rules/)
    assert.match((await closed.list())[0].note, /only be deleted/)
  } finally {
    await closed.client.close()
  }
})

test("another workspace's sandbox looks absent, and an unused one expires", async () => {
  const policy = join(import.meta.dirname, 'policy.yaml')
  writeFileSync(policy, '\uFEFFversion: v1\r\negress:\r\n  default_action: deny\r\n  allow:\r\n    - domain: from-file.test\r\n')
  const other = await connect('--template', 'base', '--workspace', 'other', '--policy', policy, '--suspend-after', '1s', '--delete-after', '2s')
  let id
  try {
    assert.match(other.client.getInstructions(), /only from-file\.test/)
    assert.deepEqual(await other.list(), [])
    await other.refused('delete_sandbox', { sandbox_id }, /no sandbox/)
    await other.refused('read_file', { sandbox_id, path: 'log' }, /no sandbox/)
    id = await other.create()
  } finally {
    await other.client.close()
  }
  await eventually('the service deletes it', async () => (await api('GET', `/v1/sandboxes/${id}`)).status === 404)
})

test('checkpoints: a name is replaced, a suspended sandbox wakes, and rollback brings back memory', async () => {
  await agent.ok('checkpoint', { sandbox_id, name: 'step 1' })
  await sh('echo kept >/dev/shm/note')
  await api('POST', `/v1/sandboxes/${sandbox_id}:suspend`)
  await eventually('it is suspended', async () => (await agent.list())[0].state === 'suspended')
  await agent.ok('checkpoint', { sandbox_id, name: 'step 1' })
  await sh('rm /dev/shm/note; pkill sleep')
  await agent.ok('rollback', { sandbox_id, name: 'step 1' })
  assert.match(await sh('cat /dev/shm/note; ps -o args= -C sleep'), /kept\nsleep 800/)
  const [listed] = await agent.list()
  assert.deepEqual([listed.name, listed.checkpoints], ['work', ['step 1']])
  assert.deepEqual(await snapshots(), ['sandbar-mcp/step 1'])
})

test("the next server deletes the checkpoints of a sandbox that is gone, but not the user's own", async () => {
  const { snapshot_id } = await api('POST', `/v1/sandboxes/${sandbox_id}:checkpoint`, { label: 'mine' })
  await eventually('it is saved', async () => (await api('GET', `/v1/snapshots/${snapshot_id}`)).state === 'ready')
  await api('DELETE', `/v1/sandboxes/${sandbox_id}`)
  await eventually('it is deleted', async () => (await api('GET', `/v1/sandboxes/${sandbox_id}`)).status === 404)
  await agent.refused('list_files', { sandbox_id }, /may have expired/)

  const next = await connect(...flags)
  try {
    await eventually('only the one is left', async () => (await snapshots()).join() === 'mine')
  } finally {
    await next.client.close()
  }
})
