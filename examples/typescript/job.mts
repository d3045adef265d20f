// Counts a file's words in a sandbox: create, upload, run, download, delete.
//
//   node examples/typescript/job.mts FILE
//
// It needs only Node.js 22.18 or later.
import { randomUUID } from 'node:crypto'
import { readFile } from 'node:fs/promises'
import { createInterface } from 'node:readline'
import { Readable } from 'node:stream'

interface Accepted {
  operation_id: string
  sandbox_id: string
}

interface Operation {
  state: 'queued' | 'running' | 'succeeded' | 'failed' | 'canceled' | 'expired'
  terminal_error: { message: string } | null
}

/** The events that this program reads. It skips the others. */
type CommandEvent =
  | { type: 'stdout' | 'stderr'; data_base64: string }
  | { type: 'process_exited'; exit_code: number }
  | { type: 'error'; message: string }

function setting(name: string): string {
  const value = process.env[name]
  if (!value) throw new Error(`${name} is not set`)
  return value
}

async function call(method: string, url: string, body?: object, headers: Record<string, string> = {}): Promise<Response> {
  const raw = body instanceof Uint8Array
  const response = await fetch(url, {
    method,
    body: raw ? body : JSON.stringify(body),
    headers: {
      Authorization: `Bearer ${setting('SANDBAR_API_KEY')}`,
      'Content-Type': raw ? 'application/octet-stream' : 'application/json',
      'Idempotency-Key': randomUUID(), // To retry safely, send the same one again.
      ...headers,
    },
  })
  if (!response.ok) throw new Error(`${method} ${url}: ${response.status} ${await response.text()}`)
  return response
}

async function manage<T>(method: string, path: string, body?: object): Promise<T> {
  const response = await call(method, setting('SANDBAR_URL') + path, body, { Prefer: 'wait' })
  return (await response.json()) as T
}

async function wait(accepted: Accepted): Promise<void> {
  for (;;) {
    const { state, terminal_error } = await manage<Operation>('GET', `/v1/operations/${accepted.operation_id}`)
    if (state === 'succeeded') return
    if (state !== 'queued' && state !== 'running') throw new Error(terminal_error?.message ?? state)
  }
}

/** Shows a command's output as it comes, and returns its exit code. */
async function run(guest: string, ...command: string[]): Promise<number> {
  const { body } = await call('POST', `${guest}/commands`, { command, timeout: '5m' }, { Accept: 'text/event-stream' })
  for await (const line of createInterface({ input: Readable.from(body ?? []) })) {
    if (!line.startsWith('data:')) continue
    const event = JSON.parse(line.slice('data:'.length)) as CommandEvent
    switch (event.type) {
      case 'stdout':
      case 'stderr':
        // Bytes, since an event may end in the middle of a character.
        process[event.type].write(Buffer.from(event.data_base64, 'base64'))
        break
      case 'process_exited':
        return event.exit_code
      case 'error':
        throw new Error(event.message)
    }
  }
  throw new Error('the stream ended before the command')
}

async function countWords(text: Uint8Array): Promise<number> {
  const dataPlane = setting('SANDBAR_DATA_URL')
  // The idle timeout cleans up if this program cannot.
  const created = await manage<Accepted>('POST', '/v1/sandboxes', { template: 'base', idle_timeout: '10m', idle_action: 'delete' })
  const sandbox = `/v1/sandboxes/${created.sandbox_id}`
  const guest = dataPlane + sandbox
  try {
    await wait(created)
    await call('PUT', `${guest}/files/content?path=input.txt`, text)
    const code = await run(guest, 'sh', '-c', 'echo counting; wc -w <input.txt >count.txt')
    if (code !== 0) throw new Error(`the command ended with ${code}`)
    return Number(await (await call('GET', `${guest}/files/content?path=count.txt`)).text())
  } finally {
    await wait(await manage<Accepted>('DELETE', sandbox))
  }
}

try {
  const file = process.argv[2]
  if (!file) throw new Error('usage: job.mts FILE')
  console.log(`${await countWords(await readFile(file))} words`)
} catch (error) {
  console.error(error instanceof Error ? error.message : error)
  process.exitCode = 1
}
