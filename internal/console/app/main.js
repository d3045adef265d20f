// The frame around every view, and the routes, which are in the URL's fragment.
import { keys } from './api.js'
import { buildView } from './builds.js'
import { fill, focus, h, link, markCurrent } from './dom.js'
import { hostView, hostsView } from './hosts.js'
import { poolsView } from './pools.js'
import { sandboxView } from './sandbox.js'
import { sandboxesView } from './sandboxes.js'
import { signInView } from './signin.js'
import { snapshotsView } from './snapshots.js'
import { builtIn, own, templateView, templatesView } from './templates.js'
import { button, empty, heading, notices, row } from './widgets.js'

/** @import { View } from './widgets.js' */

/** @type {[Role, string, string][]} */
const sections = [
  ['organization', '/sandboxes', 'Sandboxes'],
  ['organization', '/snapshots', 'Snapshots'],
  ['organization', own.route, own.title],
  ['administrator', '/hosts', 'Hosts'],
  ['administrator', '/pools', 'Pools'],
  ['administrator', builtIn.route, builtIn.title],
]

/**
 * What a pattern matches picks the view, and the rest of the route is the view's own.
 * A name cannot begin with a dot, so none can climb out of its place in an API path.
 * @type {[RegExp, (signal: AbortSignal, ...names: string[]) => View][]}
 */
const routes = [
  [/^\/sandboxes$/, sandboxesView],
  [/^\/sandboxes\/([\w-]+)/, sandboxView],
  [/^\/snapshots$/, snapshotsView],
  [/^\/templates$/, (signal) => templatesView(signal, own)],
  [/^\/templates\/(\w[\w.-]*)$/, (signal, name) => templateView(signal, own, name)],
  [/^\/templates\/(\w[\w.-]*)\/([\w-]+)$/, (signal, name, id) => buildView(signal, own, name, id)],
  [/^\/built-in$/, (signal) => templatesView(signal, builtIn)],
  [/^\/built-in\/(\w[\w.-]*)$/, (signal, name) => templateView(signal, builtIn, name)],
  [/^\/built-in\/(\w[\w.-]*)\/([\w-]+)$/, (signal, name, id) => buildView(signal, builtIn, name, id)],
  [/^\/hosts$/, hostsView],
  [/^\/hosts\/([\w-]+)$/, hostView],
  [/^\/pools$/, poolsView],
]

const nav = h('nav', { 'aria-label': 'Sections' })
const account = row()
const main = h('main')
/** @type {{ place: string, view: View, leave: AbortController } | undefined} */
let shown

/** @param {string} [why] Shown if a key is now needed. */
function render(why) {
  const open = sections.filter(([role]) => keys.get(role))
  if (location.hash.length <= 2 && open.length > 0) history.replaceState(null, '', `#${open[0][1]}`)
  const route = location.hash.slice(1)
  const section = sections.find(([, root]) => `${route}/`.startsWith(`${root}/`))
  drawFrame(open, section?.[1] ?? '')

  if (open.length === 0 || route === '/sign-in' || (section && !keys.get(section[0]))) {
    enter('', () => signInView({ needs: open.length > 0 ? section?.[0] : undefined, why, done: signedIn }))
    return
  }
  for (const [pattern, makeView] of routes) {
    const [place, ...names] = pattern.exec(route) ?? []
    if (place) {
      if (shown?.place !== place) enter(place, (signal) => makeView(signal, ...names))
      shown?.view.show?.(route.slice(place.length))
      return
    }
  }
  enter('', () => ({ element: h('div', { class: 'stack' }, heading('No such page'), empty(link('/', 'Go to the start'))) }))
}

/**
 * @param {typeof sections} open
 * @param {string} current
 */
function drawFrame(open, current) {
  fill(nav, ...open.map(([, root, title]) => link(root, title)))
  markCurrent(nav, current)
  fill(account, open.length > 0 && open.length < sections.length && link('/sign-in', 'Add a key'), open.length > 0 && button('Sign out', signOut))
}

/**
 * @param {string} place
 * @param {(signal: AbortSignal) => View} makeView
 */
function enter(place, makeView) {
  shown?.leave.abort()
  for (const dialog of document.querySelectorAll('dialog')) dialog.close()
  const leave = new AbortController()
  shown = { place, leave, view: makeView(leave.signal) }
  main.replaceChildren(shown.view.element)
  scrollTo(0, 0)
  document.title = `${main.querySelector('h1')?.textContent} · Sandbar`
  focusView()
}

function focusView() {
  focus(main.querySelector('[autofocus]') ?? main.querySelector('h1') ?? main)
}

/** @param {Role} role */
function signedIn(role) {
  // A link to one of this key's pages goes on to it.
  const home = sections.filter(([needs]) => needs === role).map(([, root]) => `#${root}`)
  if (!home.some((root) => location.hash.startsWith(root))) history.replaceState(null, '', home[0])
  render()
}

function signOut() {
  keys.forget('organization')
  keys.forget('administrator')
  notices.replaceChildren()
  history.replaceState(null, '', location.pathname)
  render()
}

const skip = button('Skip to content', focusView)
skip.classList.add('skip')
const logo = h('img', { src: new URL('icon.svg', import.meta.url).href, alt: '', width: 24, height: 24 })
document.body.append(skip, h('header', { class: 'top' }, h('span', { class: 'brand' }, logo, 'Sandbar'), nav, account), main, notices)
addEventListener('hashchange', () => render())
addEventListener('keyrefused', () => render('The key has expired or was revoked. Sign in with another.'))
render()
