import { get } from './api.js'
import { fill, focus, h, redraw } from './dom.js'
import { button, empty, row, watch } from './widgets.js'

/** @import { Child } from './dom.js' */

const pageSize = 25

/**
 * Reads a paged route.
 * @param {string} url
 * @param {Record<string, string>} [query]
 * @returns {(cursor: string) => Promise<Page<any>>}
 */
export const pagesOf = (url, query) => (cursor) => get(`${url}?${new URLSearchParams({ ...query, limit: String(pageSize), cursor })}`)

/**
 * Pages a list that came whole.
 * @template T
 * @param {T[]} items
 * @param {string} cursor
 * @param {number} [count]
 * @returns {Page<T>}
 */
export function pageOf(items, cursor, count = pageSize) {
  const end = Number(cursor) + count
  return { data: items.slice(Number(cursor), end), next_cursor: end < items.length ? String(end) : null }
}

/**
 * A paged table that keeps itself up to date. Rows that have not changed are left alone.
 * @template T
 * @param {object} options
 * @param {string} options.label
 * @param {(cursor: string) => Promise<Page<T>>} options.load
 * @param {(item: T) => string} options.key
 * @param {Record<string, (item: T) => Child>} options.columns
 * @param {Child[]} options.whenEmpty
 * @param {AbortSignal} options.signal
 * @param {number} [options.every] Milliseconds between loads; 0 loads once.
 */
export function table({ label, load, key, columns, whenEmpty, signal, every = 4000 }) {
  const names = Object.keys(columns)
  const body = h('tbody')
  const grid = h('table', { 'aria-label': label, hidden: true },
    h('thead', {}, h('tr', {}, ...names.map((name) => h('th', { scope: 'col', class: name === 'Actions' && 'actions' }, name)))), body)
  const placeholder = empty('Loading…')
  const card = h('div', { class: 'card' }, grid, placeholder)
  const pager = h('nav', { 'aria-label': `Pages of ${label}` })
  /** The cursors of the pages up to the one that is shown. */
  let trail = ['']
  /** @type {Map<string, HTMLElement>} */
  let rows = new Map()

  /** @param {T[]} items */
  function drawRows(items) {
    const hadFocus = body.contains(document.activeElement)
    const before = rows
    rows = new Map(items.map((item) => {
      const line = before.get(key(item)) ?? h('tr')
      redraw(line, item, () => names.map((name) => h('td', { class: name === 'Actions' && 'actions' }, columns[name](item))))
      return [key(item), line]
    }))
    for (const [id, line] of before) if (!rows.has(id)) line.remove()
    for (const [i, line] of [...rows.values()].entries()) if (body.children[i] !== line) body.insertBefore(line, body.children[i] ?? null)
    if (hadFocus && !body.contains(document.activeElement)) focus(card)
  }

  /** @param {string[]} cursors */
  function turnTo(cursors) {
    trail = cursors
    return refresh()
  }

  const { trouble, refresh } = watch({
    signal,
    every,
    async load() {
      const cursors = trail
      try {
        return { cursors, ...await load(cursors[cursors.length - 1]) }
      } catch (error) {
        placeholder.hidden = true
        throw error
      }
    },
    draw({ cursors, data, next_cursor: next }) {
      drawRows(data)
      grid.hidden = data.length === 0
      placeholder.hidden = data.length > 0
      redraw(placeholder, cursors.length, () => (cursors.length > 1 ? ['Nothing is left on this page.'] : whenEmpty))
      redraw(pager, [cursors, next], () => [Boolean(next || cursors.length > 1) && row(
        cursors.length > 1 && button('Previous', () => turnTo(cursors.slice(0, -1))),
        h('span', { class: 'muted' }, `Page ${cursors.length}`),
        next && button('Next', () => turnTo([...cursors, next])))])
    },
  })
  const element = h('div', { class: 'stack' })
  fill(element, trouble, card, pager)
  return { element, refresh }
}
