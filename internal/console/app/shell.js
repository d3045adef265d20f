// A terminal session's WebSocket, which outlasts broken connections.
import { Problem, call, newIdempotencyKey } from './api.js'
import { sleep } from './dom.js'
import { describe } from './format.js'

const command = ['/bin/sh', '-c', 'command -v bash >/dev/null && exec bash -l; exec sh -l']
const hangUp = 1
const inputChunk = 32 << 10
const maxFailures = 8
/** A browser cannot slow a WebSocket down, so with this much undrawn we detach until the screen catches up. */
const maxBacklog = 4 << 20

export class Shell {
  /** @type {WebSocket | undefined} The socket, while it is attached. */
  #socket
  /** While the sandbox is paused or suspended, only typing may wake it. */
  #asleep = false
  #sent = 0
  #lastSeq = 0
  #backlog = 0
  #failures = 0

  /**
   * @param {import('@xterm/xterm').Terminal} screen
   * @param {(status: string) => void} tell
   * @param {AbortSignal} signal Hangs the shell up.
   */
  constructor(screen, tell, signal) {
    this.screen = screen
    this.tell = tell
    this.signal = signal
  }

  /**
   * Runs a shell in the sandbox at url, and says how it ended.
   * @param {string} url
   */
  async run(url) {
    // Repeating the request gives the same session a new token.
    const headers = { 'Idempotency-Key': newIdempotencyKey() }
    const request = { command, size: { cols: this.screen.cols, rows: this.screen.rows } }
    this.tell('Connecting…')
    while (!this.signal.aborted) {
      try {
        const ending = await this.#attach(await call('POST', `${url}/terminal-sessions`, request, { headers }))
        if (ending) return ending
      } catch (error) {
        if (!(error instanceof Problem && error.retryable)) return describe(error)
      }
      if (++this.#failures > maxFailures) return 'Cannot reach the data plane. Check your connection.'
      if (this.#backlog === 0) this.tell('Reconnecting…')
      await new Promise((drawn) => this.screen.write('', () => drawn(null)))
      await sleep(100 * 2 ** this.#failures)
    }
    return 'Closed.'
  }

  /** @param {Uint8Array} data */
  input(data) {
    for (let at = 0; at < data.length; at += inputChunk) {
      this.#send({ type: 'input', data_base64: btoa(String.fromCharCode(...data.subarray(at, at + inputChunk))) })
    }
  }

  resize() {
    if (!this.#asleep) this.#send({ type: 'resize', cols: this.screen.cols, rows: this.screen.rows })
  }

  /** @param {object} frame */
  #send(frame) {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify({ ...frame, seq: ++this.#sent }))
  }

  /**
   * @param {TerminalSession} session
   * @returns {Promise<string>} How the shell ended, or '' if only the connection did.
   */
  #attach({ attach }) {
    if (this.signal.aborted) return Promise.resolve('')
    const socket = new WebSocket(attach.url.replace(/^http/, 'ws') + (this.#lastSeq ? `?after_seq=${this.#lastSeq}` : ''))
    let ending = ''
    const leave = () => {
      if (!this.#asleep) this.#send({ type: 'signal', signal: hangUp })
      // The host obeys what came before this frame, and then closes.
      if (this.#socket) this.#send({ type: 'close' })
      else socket.close()
    }
    this.signal.addEventListener('abort', leave)
    socket.onopen = () => socket.send(JSON.stringify({ type: 'attach', token: attach.token }))
    socket.onmessage = ({ data }) => {
      if (!this.signal.aborted) ending = this.#receive(socket, JSON.parse(data), ending)
    }
    return new Promise((resolve) => {
      socket.onclose = () => {
        this.signal.removeEventListener('abort', leave)
        this.#socket = undefined
        resolve(ending)
      }
    })
  }

  /**
   * @param {WebSocket} socket
   * @param {Frame} frame
   * @param {string} ending How the shell ended, as far as earlier frames say.
   */
  #receive(socket, frame, ending) {
    switch (frame.type) {
      case 'attached':
      case 'backend_reconnected':
        this.#socket = socket
        this.#asleep = false
        this.#failures = 0
        this.resize()
        this.tell('Connected')
        return ''
      case 'backend_reconnecting':
        this.#asleep = true
        this.tell('Waiting for the sandbox to run again…')
        break
      case 'stdout':
        this.#lastSeq = frame.seq
        this.#draw(Uint8Array.from(atob(frame.data_base64), (byte) => byte.charCodeAt(0)))
        if (this.#backlog > maxBacklog) socket.close()
        return ''
      case 'resync_required':
        this.screen.write('\r\n[some output was skipped]\r\n')
        break
      case 'process_exited':
        return `The shell exited with code ${frame.exit_code}.`
      case 'error':
        if (this.#socket) this.tell(frame.message)
        return frame.retryable ? ending : ending || frame.message
      case 'closed':
        return frame.reason === 'revoked' ? 'The session was revoked.' : ending
    }
    return ending
  }

  /** @param {Uint8Array} output */
  #draw(output) {
    this.#backlog += output.length
    this.screen.write(output, () => (this.#backlog -= output.length))
  }
}
