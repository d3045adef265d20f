import { fill, h, redraw, sleep } from './dom.js'
import { describe } from './format.js'

/** @import { Child } from './dom.js' */

/**
 * What a route shows. show is given the rest of the route, also when only that changes.
 * @typedef {{ element: HTMLElement, show?: (rest: string) => void }} View
 */

export const notices = h('div', { class: 'notices', 'aria-live': 'polite' })

/**
 * Tells of an outcome. A failure stays until it is dismissed.
 * @param {string} text
 * @param {boolean} [failed]
 */
export function notify(text, failed = false) {
  const notice = h('div', { class: failed ? 'notice failed' : 'notice', role: failed && 'alert' }, h('span', {}, text))
  if (failed) notice.append(button('Dismiss', () => notice.remove()))
  else setTimeout(() => notice.remove(), 4000)
  notices.append(notice)
}

/**
 * Runs a control's work once at a time. Disabling the control would take its focus.
 * @param {HTMLElement} control
 * @param {() => unknown} work
 */
export async function busy(control, work) {
  if (control.ariaDisabled) return
  control.ariaDisabled = 'true'
  try {
    await work()
  } finally {
    control.ariaDisabled = null
  }
}

/**
 * @param {string} text
 * @param {() => unknown} act
 * @param {{ kind?: 'primary' | 'danger' | 'plain', of?: string }} [options] of names its object for screen readers.
 */
export function button(text, act, { kind, of } = {}) {
  const control = h('button', { type: 'button', class: kind, 'aria-label': of && `${text} ${of}` }, text)
  control.onclick = () => busy(control, act).catch((error) => notify(describe(error), true))
  return control
}

/**
 * @param {string} title
 * @param {Child[]} actions
 */
export const heading = (title, ...actions) => h('header', { class: 'heading' }, h('h1', {}, title), row(...actions))

/**
 * @param {string} title
 * @param {Child[]} actions
 */
export const subheading = (title, ...actions) => h('header', { class: 'heading' }, h('h2', {}, title), row(...actions))

/** @param {Child[]} children */
export const row = (...children) => h('div', { class: 'row' }, ...children)

/** @param {Child[]} children */
export const empty = (...children) => h('p', { class: 'empty' }, ...children)

/** @param {string} text */
export const alarm = (text) => h('p', { class: 'alarm', role: 'alert' }, text)

/** @param {[string, Child][]} pairs Those with no value are left out. */
export const facts = (pairs) =>
  h('dl', { class: 'facts' }, ...pairs.flatMap(([name, value]) => (value ? [h('dt', {}, name), h('dd', {}, value)] : [])))

/**
 * @param {string} label
 * @param {string} value
 * @param {string} note
 * @param {Child} [picture]
 */
export const tile = (label, value, note, picture) =>
  h('div', { class: 'tile', role: 'group', 'aria-label': label }, h('span', {}, label), h('strong', {}, value), h('small', {}, note), picture)

/**
 * Text that scrolls, by keyboard too.
 * @param {string} label
 * @param {Child[]} children
 */
export const textBox = (label, ...children) => h('pre', { class: 'text', tabindex: 0, role: 'region', 'aria-label': label }, ...children)

/**
 * Loads and draws something now, and again every so often while it can be seen,
 * until signal aborts. A failure shows in trouble until a load succeeds.
 * @template T
 * @param {{ load: () => Promise<T>, draw: (value: T) => void, signal: AbortSignal, every?: number }} options
 */
export function watch({ load, draw, signal, every }) {
  const trouble = h('div')
  let latest = 0
  async function refresh() {
    if (signal.aborted) return
    const mine = ++latest
    let failure = ''
    try {
      const value = await load()
      if (mine === latest && !signal.aborted) draw(value)
    } catch (error) {
      failure = describe(error)
    }
    if (mine === latest) redraw(trouble, failure, () => [failure && alarm(failure)])
  }
  async function repeat() {
    await refresh()
    while (every && !signal.aborted) {
      await sleep(every)
      if (!document.hidden) await refresh()
    }
  }
  queueMicrotask(repeat)
  return { trouble, refresh }
}

/**
 * Shows a failure in a form, which keeps what was typed.
 * @param {Child[]} fields
 * @param {HTMLButtonElement} submitter
 * @param {(values: Record<string, string>) => unknown} submit
 * @param {Child} [cancel]
 */
export function form(fields, submitter, submit, cancel) {
  const trouble = h('div')
  const element = h('form', {}, ...fields, trouble, row(cancel, submitter))
  element.onsubmit = (event) => {
    event.preventDefault()
    fill(trouble)
    const values = Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, String(value).trim()]))
    busy(submitter, () => submit(values)).catch((error) => {
      if (element.isConnected) fill(trouble, alarm(describe(error)))
      else notify(describe(error), true)
    })
  }
  return element
}

/**
 * @param {string} label
 * @param {string} name
 * @param {Parameters<typeof h>[1]} [attributes]
 */
export function field(label, name, attributes = {}) {
  const input = h('input', { name, autocomplete: 'off', spellcheck: 'false', ...attributes })
  return attributes.type === 'checkbox' ? h('label', { class: 'check' }, input, label) : h('label', {}, label, input)
}

/**
 * Asks before acting. The dialog closes when submit succeeds, and the promise says whether it did.
 * @param {{ title: string, text?: string, fields?: Child[], verb: string, danger?: boolean }} question
 * @param {(values: Record<string, string>) => unknown} [submit]
 * @returns {Promise<boolean>}
 */
export function ask({ title, text, fields = [], verb, danger }, submit) {
  const dialog = h('dialog', { 'aria-labelledby': 'question', 'aria-describedby': text && 'consequence' })
  const submitter = h('button', { class: danger ? 'danger' : 'primary' }, verb)
  dialog.append(h('h2', { id: 'question' }, title), form([text && h('p', { id: 'consequence' }, text), ...fields], submitter, async (values) => {
    await submit?.(values)
    dialog.close('done')
  }, button('Cancel', () => dialog.close())))
  document.body.append(dialog)
  dialog.showModal()
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove()
      resolve(dialog.returnValue === 'done')
    }
  })
}
