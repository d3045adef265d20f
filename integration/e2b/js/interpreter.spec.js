// The code interpreter. integration/interpreter_test.go runs this on a stack that has its template.
import assert from 'node:assert/strict'
import { after, before, test } from 'node:test'
import { NotFoundError, Sandbox, TimeoutError } from '@e2b/code-interpreter'
import { LONG } from './support.js'

let box
const attempt = (code, options) => box.runCode(code, { timeoutMs: LONG, ...options })

async function run(code, options) {
  const execution = await attempt(code, options)
  assert.equal(execution.error, undefined)
  return execution
}

const printed = async (code, options) => (await run(code, options)).logs.stdout.join('')

before(async () => {
  box = await Sandbox.create({ timeoutMs: LONG, envs: { PLACE: 'sandbox' } })
})
after(() => box.kill())

test('state lasts between cells and across a pause', async () => {
  await run('x = 41')
  await box.pause({ requestTimeoutMs: LONG })
  await box.connect({ timeoutMs: LONG })
  assert.equal((await run('x + 1')).text, '42')
})

test('200,000 € arrive intact', async () => {
  assert.equal(await printed("print('€' * 200_000, end='')"), '€'.repeat(200_000))
})

test('charts, tables and JSON', async () => {
  const { results } = await run(`
import pandas as pd, matplotlib.pyplot as plt
table = pd.DataFrame({'n': [1, 2]})
table.plot()
plt.show()
display({'rows': len(table)})
table`)
  assert.equal(Buffer.from(results[0].png, 'base64').toString('latin1', 1, 4), 'PNG')
  assert.deepEqual(results[1].json, { rows: 2 })
  assert.match(results[2].html, /<table/)
  assert.deepEqual(results[2].data, { n: [1, 2] })
})

test('an error has its traceback', async () => {
  const { error } = await attempt("int('€')")
  assert.equal(error.name, 'ValueError')
  assert.match(error.traceback, /int\('€'\)/)
})

test("the sandbox's and the cell's variables", async () => {
  const code = "import os; print(os.environ['PLACE'])"
  assert.equal(await printed(code, { envs: { PLACE: 'cell' } }), 'cell\n')
  assert.equal(await printed(code), 'sandbox\n')
})

test('a timeout interrupts the cell', async () => {
  await run('import time; kept = 1')
  await assert.rejects(attempt('time.sleep(3600)', { timeoutMs: 1000 }), TimeoutError)
  assert.equal((await run('kept')).text, '1')
})

test('contexts', async () => {
  const context = await box.createCodeContext({ language: 'bash', cwd: '/tmp' })
  assert.ok((await box.listCodeContexts()).some(({ id }) => id === context.id))
  assert.equal(await printed('n=1; pwd', { context }), '/tmp\n')
  await box.restartCodeContext(context)
  assert.equal(await printed('echo "[$n]"', { context }), '[]\n')
  assert.equal((await attempt('kill -9 $$', { context })).error.name, 'KernelDied')
  assert.equal(await printed('echo back', { context }), 'back\n')
  await box.removeCodeContext(context)
  await assert.rejects(attempt('true', { context }), NotFoundError)
})

test('other languages are refused', async () => {
  await assert.rejects(attempt('1', { language: 'java' }), /400/)
})
