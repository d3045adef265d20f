import { sleep } from './dom.js'

export const dataURL = document.querySelector('meta[name=sandbar-data-url]')?.getAttribute('content') ?? ''
export const adminRoot = '/admin/api/v1'
const attempts = 3

/** The keys last as long as the tab, and go in no URL or cookie. */
export const keys = {
  /** @param {Role} role */
  get: (role) => sessionStorage.getItem(`sandbar.${role}`),
  /** @type {(role: Role, key: string) => void} */
  set: (role, key) => sessionStorage.setItem(`sandbar.${role}`, key),
  /** @param {Role} role */
  forget: (role) => sessionStorage.removeItem(`sandbar.${role}`),
}

export class Problem extends Error {
  /**
   * @param {string} message
   * @param {number} status 0 if there was no reply.
   * @param {boolean} retryable
   */
  constructor(message, status, retryable) {
    super(message)
    this.status = status
    this.retryable = retryable
  }
}

/** @type {(error: unknown, status: number) => boolean} */
export const hasStatus = (error, status) => error instanceof Problem && error.status === status

/**
 * A template tag that escapes each value as one part of a URL.
 * @param {TemplateStringsArray} parts
 * @param {(string | number)[]} values
 */
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent))

export const newIdempotencyKey = () => crypto.getRandomValues(new Uint32Array(4)).join('-')

/** @typedef {{ key?: string, headers?: Record<string, string>, body?: BodyInit, signal?: AbortSignal }} Options */

/**
 * Sends a request with the key that its URL calls for, and throws a Problem unless it succeeds.
 * @param {string} method
 * @param {string} url
 * @param {Options} [options]
 */
export async function send(method, url, { key, headers, body, signal } = {}) {
  const role = url.startsWith(adminRoot) ? 'administrator' : 'organization'
  const sent = key ?? keys.get(role)
  if (!sent) throw new Problem('You are signed out.', 401, false)
  const request = new Request(url, {
    method, body, signal, cache: 'no-store', credentials: 'omit', headers: { Authorization: `Bearer ${sent}`, ...headers },
  })
  const response = await fetch(request).catch(() => {
    signal?.throwIfAborted()
    throw new Problem(`Cannot reach ${new URL(request.url).origin}. Check your connection.`, 0, true)
  })
  if (response.ok) return response
  if (response.status === 401 && sent === keys.get(role)) {
    keys.forget(role)
    dispatchEvent(new Event('keyrefused'))
  }
  // A gateway's own errors have neither field.
  const { message, retryable } = await response.json().catch(() => ({}))
  throw new Problem(message ?? `The service answered ${response.status}.`, response.status, retryable ?? response.status >= 500)
}

/**
 * Calls a JSON route. What may be retried is, under one idempotency key.
 * @param {string} method
 * @param {string} url
 * @param {object} [body]
 * @param {Options} [options]
 * @returns {Promise<any>}
 */
export async function call(method, url, body, options = {}) {
  const headers = { 'Content-Type': 'application/json', 'Idempotency-Key': newIdempotencyKey(), ...options.headers }
  for (let attempt = 1; ; attempt++) {
    try {
      const response = await send(method, url, { ...options, headers, body: JSON.stringify(body) })
      return response.status === 204 ? null : await response.json()
    } catch (error) {
      if (attempt === attempts || !(error instanceof Problem && error.retryable)) throw error
      await sleep(500 * attempt)
    }
  }
}

/** @param {string} url */
export const get = (url) => call('GET', url)

/**
 * Waits for an operation, and throws unless it succeeds.
 * @param {Accepted} accepted
 */
export async function finish({ operation, operation_id }) {
  while (!operation || ['queued', 'running'].includes(operation.state)) {
    if (operation) await sleep(500)
    operation = await call('GET', path`/v1/operations/${operation_id}`, undefined, { headers: { Prefer: 'wait=10' } })
  }
  if (operation.state !== 'succeeded') throw new Error(operation.terminal_error?.message ?? `The operation ended as ${operation.state}.`)
}
