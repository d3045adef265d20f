import assert from 'node:assert/strict'
import { createHash, randomBytes } from 'node:crypto'
import { after, before, test } from 'node:test'

import { FileNotFoundError, Sandbox, SandboxNotFoundError, SandboxNotRunningError, TimeoutError } from 'e2b'
import { Sandbox as OldSandbox } from 'e2b-old'

import { LONG, eventually } from './support.js'

let sandbox
before(async () => (sandbox = await Sandbox.create({ timeoutMs: LONG, metadata: { 'a b': 'c&d' } })))
after(() => sandbox?.kill())

test('commands stream their output and report their exit', async () => {
  let streamed = ''
  const result = await sandbox.commands.run('seq 1 100000; echo end >&2', { onStdout: (text) => void (streamed += text) })
  assert.deepEqual([streamed.length, result.stderr], [588_895, 'end\n'])
  assert.equal((await sandbox.commands.run(String.raw`printf '\xe2\x82'; sleep 0.3; printf '\xac'`)).stdout, '€')
  await assert.rejects(sandbox.commands.run('exit 3'), { exitCode: 3 })
  await assert.rejects(sandbox.commands.run('sleep 60', { timeoutMs: 1000 }), TimeoutError)
})

test('a terminal takes input', async () => {
  let screen = ''
  const terminal = await sandbox.pty.create({ cols: 90, rows: 20, onData: (data) => void (screen += Buffer.from(data)) })
  await sandbox.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'))
  await terminal.wait()
  assert.match(screen, /20 90/)
})

test('files stream both ways, and are watched', async () => {
  await sandbox.files.makeDir('watched')
  const events = []
  const watch = await sandbox.files.watchDir('watched', (event) => void events.push(`${event.type} ${event.name}`))
  const content = randomBytes(5 << 20)
  await sandbox.files.write('watched/big', new Blob([content]).stream())
  const received = createHash('sha256')
  for await (const piece of await sandbox.files.read('watched/big', { format: 'stream' })) received.update(piece)
  assert.equal(received.digest('hex'), createHash('sha256').update(content).digest('hex'))
  await eventually(() => events.includes('write big'))
  await watch.stop()
  await assert.rejects(sandbox.files.read('missing'), FileNotFoundError)
})

test('a signed URL needs no header', async () => {
  const form = new FormData()
  form.append('file', new Blob(['signed']), 'ignored')
  assert.equal((await fetch(await sandbox.uploadUrl('upload.txt'), { method: 'POST', body: form })).status, 200)
  assert.equal(await (await fetch(await sandbox.downloadUrl('upload.txt', { useSignatureExpiration: 600 }))).text(), 'signed')
})

test('release 2.45 resumes what the current one paused', async () => {
  await sandbox.files.write('note', 'kept')
  assert.equal(await sandbox.pause(), true)
  await assert.rejects(sandbox.commands.run('true'), SandboxNotRunningError)
  const [listed] = await Sandbox.list({ query: { metadata: { 'a b': 'c&d' }, state: ['paused'] } }).nextItems()
  const old = await OldSandbox.connect(listed.sandboxId, { timeoutMs: LONG })
  assert.equal((await old.commands.run('cat note')).stdout, 'kept')
})

test('a kill ends a command that has no timeout', async () => {
  const waiting = await sandbox.commands.run('sleep 600', { background: true, timeoutMs: 0 })
  await Promise.all([assert.rejects(waiting.wait(), SandboxNotRunningError), sandbox.kill()])
  await assert.rejects(Sandbox.connect(sandbox.sandboxId), SandboxNotFoundError)
})
