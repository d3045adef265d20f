// Elements are built from nodes and strings, never from markup, so text stays text.

/** @typedef {Node | string | false | null | undefined} Child */

/** @param {Child[]} children */
const present = (children) => children.filter((child) => child !== false && child !== null && child !== undefined)

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | undefined>} [attributes]
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag)
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(name, value === true ? '' : String(value))
  }
  element.append(...present(children))
  return element
}

const controls = 'a[href], button'

/**
 * Replaces an element's children. If one had the focus, its successor gets it.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const focused = [...parent.querySelectorAll(controls)].findIndex((control) => control === document.activeElement)
  parent.replaceChildren(...present(children))
  if (focused >= 0) {
    const successors = /** @type {HTMLElement[]} */ ([...parent.querySelectorAll(controls)])
    focus(successors[focused] ?? successors.at(-1) ?? parent)
  }
}

/** @type {WeakMap<HTMLElement, string>} */
const drawn = new WeakMap()

/**
 * Fills an element unless it already shows this value, so that polling disturbs no selection or click.
 * @param {HTMLElement} parent
 * @param {unknown} value
 * @param {() => Child[]} draw
 */
export function redraw(parent, value, draw) {
  const text = JSON.stringify(value)
  if (drawn.get(parent) !== text) fill(parent, ...draw())
  drawn.set(parent, text)
}

/** @param {HTMLElement} element It need not be a control. */
export function focus(element) {
  if (element.tabIndex < 0) element.tabIndex = -1
  element.focus({ preventScroll: true })
}

/**
 * @param {string} route
 * @param {Child[]} children
 */
export const link = (route, ...children) => h('a', { href: `#${route}` }, ...children)

/**
 * @param {HTMLElement} nav
 * @param {string} route
 */
export function markCurrent(nav, route) {
  for (const each of nav.querySelectorAll('a')) each.ariaCurrent = each.hash === `#${route}` ? 'page' : null
}

/**
 * @param {number} milliseconds
 * @returns {Promise<void>}
 */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds))
