import assert from 'node:assert/strict'
import { after, before, test } from 'node:test'
import { api, connect, eventually, patience } from './agent.js'

let agent, sandbox_id

before(async () => {
  agent = await connect()
  sandbox_id = await agent.create()
})
after(() => agent.client.close())

const run = (code, options) => agent.ok('run_code', { sandbox_id, code, timeout_seconds: patience }, options)

test('variables last, also past an exception', async () => {
  assert.equal((await run('x = 41')).text, 'The cell ran and gave no output.')
  await agent.refused('run_code', { sandbox_id, code: 'print("before"); 1 / 0', timeout_seconds: patience }, /before\n--- error ---.*ZeroDivisionError/s)
  assert.equal((await run('print("é"); x + 1')).text, '--- stdout ---\né\n--- result ---\n42\n')
})

test('a chart is an image, and output is bounded', async () => {
  const { images } = await run('import matplotlib.pyplot as plt\nplt.figure(figsize=(2, 1)); plt.axis("off"); plt.plot([1, x]); plt.show()')
  assert.deepEqual(images.map((image) => [image.mimeType, Buffer.from(image.data, 'base64').toString('latin1', 1, 4)]), [['image/png', 'PNG']])

  const many = await run('from PIL import Image\nprint("€" * 200000)\nfor _ in range(9): display(Image.new("L", (2, 2)))')
  assert.equal(many.images.length, 8)
  assert.match(many.text, /of 600001 bytes cut.*not shown: a cell returns at most 8 images/s)
  assert.doesNotMatch(many.text, /\uFFFD/)
})

test('a timeout and a cancellation each interrupt the cell', async () => {
  await agent.refused('run_code', { sandbox_id, code: 'import time; time.sleep(3000)', timeout_seconds: 1 }, /interrupted after 1s/)

  const abort = new AbortController()
  const ended = run('import time; open("/tmp/begun", "w").close(); time.sleep(3000)', { signal: abort.signal }).catch(() => 'ended')
  await eventually('the cell runs', async () => (await agent.ok('list_files', { sandbox_id, path: '/tmp' })).text.includes('begun'))
  abort.abort()
  assert.equal(await ended, 'ended')
  assert.match((await run('x')).text, /41/)
})

test('rollback brings variables back, and deleting takes the checkpoints too', async () => {
  await agent.ok('checkpoint', { sandbox_id, name: 'good' })
  await run('del x')
  await agent.ok('rollback', { sandbox_id, name: 'good' })
  assert.match((await run('x')).text, /41/)

  await agent.ok('delete_sandbox', { sandbox_id })
  await eventually('nothing is left', async () => (await agent.list()).length + (await api('GET', '/v1/snapshots')).data.length === 0)
})
