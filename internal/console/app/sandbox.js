// One sandbox: its state, actions and metrics, and the tabs below them.
import { bootFromDisk, requestFor, verbsFor, warningFor, whatIsLeft } from './actions.js'
import { call, finish, get, hasStatus, path, send } from './api.js'
import { fill, h, link, markCurrent, redraw } from './dom.js'
import { egressPanel } from './egress.js'
import { filesPanel } from './files.js'
import { MiB, badge, bytes, duration, nameOf, size, time } from './format.js'
import { metrics } from './metrics.js'
import { snapshotsPanel } from './snapshots.js'
import { terminalPanel } from './terminal.js'
import { alarm, ask, button, empty, facts, notify, row, subheading, textBox, watch } from './widgets.js'

/** Leaves room for a number in a name's 256 bytes. */
const maxStemBytes = 248

/**
 * @param {AbortSignal} signal
 * @param {string} id
 * @returns {import('./widgets.js').View}
 */
export function sandboxView(signal, id) {
  const url = path`/v1/sandboxes/${id}`
  const route = path`/sandboxes/${id}`
  const title = h('h1', {}, 'Sandbox')
  const state = h('span', { role: 'status', 'aria-label': 'State' })
  const buttons = row()
  const failure = h('div')
  const details = h('div', { class: 'card padded' })
  const panel = h('div')
  const tabNames = ['Details', 'Terminal', 'Files', 'Snapshots', 'Refused egress']
  const tabRoute = (/** @type {string} */ name) => (name === 'Details' ? '' : `/${name.toLowerCase().replace(' ', '-')}`)
  const tabs = h('nav', { class: 'tabs', 'aria-label': 'Sandbox' }, ...tabNames.map((name) => link(route + tabRoute(name), name)))
  /** @type {Sandbox | undefined} */
  let sandbox
  const gauges = metrics(signal, url, () => sandbox)
  const content = h('div', { class: 'stack' }, failure, gauges.element, tabs, panel)
  // These two outlast a change of tab: the shell runs on, and the folder stays open.
  const terminal = terminalPanel(signal, url)
  const place = { folder: '.' }
  let tab = 'Details'
  let drawnPanel = ''
  let leavePanel = new AbortController()

  const { trouble, refresh } = watch({
    signal,
    every: 2000,
    load: () => get(url).catch((error) => (hasStatus(error, 404) ? null : Promise.reject(error))),
    draw(/** @type {Sandbox | null} */ now) {
      sandbox = now ?? undefined
      redraw(state, [now?.state], () => [now && badge(now.state)])
      const verbs = now ? verbsFor(now) : []
      redraw(buttons, [now?.state, verbs], () => verbs.map(actionButton))
      if (!now) {
        leavePanel.abort()
        redraw(content, 'gone', () => [empty('There is no such sandbox. It may have been deleted. ', link('/sandboxes', 'See all sandboxes'))])
        return
      }
      redraw(title, nameOf(now), () => [nameOf(now)])
      document.title = `${nameOf(now)} · Sandbar`
      const cause = now.failure_code && `${now.failure_code}: ${now.conditions[0].message}. ${whatIsLeft(now)}`
      redraw(failure, cause, () => [cause && alarm(cause)])
      redraw(details, now, () => [describeSandbox(now)])
      gauges.follow(now.state)
      drawPanel()
    },
  })

  /**
   * Returns the sandbox once the user has agreed to what an action costs, or nothing.
   * It is read before each question and after, since the page and the dialog can be out of date.
   * @param {string} verb
   */
  async function agreeTo(verb) {
    for (let agreed = ''; ;) {
      /** @type {Sandbox} */
      const subject = await get(url)
      const text = warningFor(subject, verb)
      if (!text || text === agreed) return subject
      const title = verb === bootFromDisk ? `Boot ${nameOf(subject)} from its disk?` : `${verb} ${nameOf(subject)}?`
      if (!await ask({ title, text, verb, danger: true })) return undefined
      agreed = text
    }
  }

  /** @param {string} verb */
  function actionButton(verb) {
    return button(verb, async () => {
      const subject = await agreeTo(verb)
      if (!subject) return
      const [suffix, fixedBody] = requestFor(verb)
      const body = verb === 'Fork' && subject.name ? { names: [await nameForCopy(subject.name)] } : fixedBody
      /** @type {Accepted} */
      const accepted = await (verb === 'Delete' ? call('DELETE', url) : call('POST', url + suffix, body))
      refresh()
      await finish(accepted)
      const [copy] = accepted.children ?? []
      if (verb !== 'Delete' && !copy) return refresh()
      notify(`${copy ? 'Forked' : 'Deleted'} ${nameOf(subject)}.`)
      if (!signal.aborted) location.hash = copy ? path`/sandboxes/${copy.sandbox_id}` : '/sandboxes'
    }, { kind: verb === 'Delete' ? 'danger' : undefined })
  }

  function drawPanel() {
    if (!sandbox) return
    const hosted = ['running', 'paused'].includes(sandbox.state)
    /** @type {Record<string, [boolean, (signal: AbortSignal) => HTMLElement]>} */
    const panels = {
      Details: [true, () => h('div', { class: 'stack' }, details, consoleOutput(url))],
      Terminal: [sandbox.state === 'running' || terminal.started(), terminal.open],
      Files: [sandbox.state === 'running', (until) => filesPanel(until, url, place)],
      Snapshots: [true, (until) => snapshotsPanel(until, url, refresh)],
      'Refused egress': [hosted, (until) => egressPanel(until, url)],
    }
    const [available, make] = panels[tab]
    const wanted = available ? tab : `${tab} ${sandbox.state}`
    if (wanted === drawnPanel) return
    drawnPanel = wanted
    leavePanel.abort()
    leavePanel = new AbortController()
    fill(panel, available
      ? make(AbortSignal.any([signal, leavePanel.signal]))
      : h('div', { class: 'card' }, empty(`This needs a running sandbox. Its state is ${sandbox.state}.`)))
  }

  return {
    element: h('div', { class: 'stack' }, h('header', { class: 'heading' }, row(title, state), buttons), trouble, content),
    show(rest) {
      tab = tabNames.find((name) => tabRoute(name) === rest) ?? 'Details'
      markCurrent(tabs, route + tabRoute(tab))
      drawPanel()
    },
  }
}

/**
 * Returns the first NAME-N that is free. A copy with its parent's name would make that name ambiguous.
 * @param {string} name
 */
async function nameForCopy(name) {
  const taken = new Set()
  let cursor = ''
  do {
    /** @type {Page<Sandbox>} */
    const page = await get(path`/v1/sandboxes?limit=100&cursor=${cursor}`)
    for (const other of page.data) taken.add(other.name)
    cursor = page.next_cursor ?? ''
  } while (cursor)
  const stem = name.slice(0, new TextEncoder().encodeInto(name, new Uint8Array(maxStemBytes)).read)
  let number = 1
  while (taken.has(`${stem}-${number}`)) number++
  return `${stem}-${number}`
}

/** @param {Sandbox} sandbox */
function describeSandbox(sandbox) {
  const disk = sandbox.allocated_resources.disk_mib
  const metadata = Object.entries(sandbox.metadata).map(([key, value]) => h('div', {}, h('code', {}, h('bdi', {}, key), ' = ', h('bdi', {}, String(value)))))
  return facts([
    ['ID', h('code', {}, sandbox.id)],
    ['Template', sandbox.template],
    ['Size', size(sandbox.allocated_resources) + (disk ? `, ${bytes(disk * MiB)} of disk` : '')],
    ['Runs on', sandbox.vmm === 'qemu' ? 'QEMU, emulated: not a security boundary' : sandbox.vmm],
    ['Created', time(sandbox.created_at)],
    ['Last saved', sandbox.saved_at ? h('span', {}, time(sandbox.saved_at), sandbox.saved_with_memory ? ', with memory' : ', disk only') : 'Never'],
    ['Disk saved', sandbox.disk_saved_at !== sandbox.saved_at && sandbox.disk_saved_at && time(sandbox.disk_saved_at)],
    ['If its host is lost', sandbox.on_host_loss === 'restart' && 'It is started again from its newest disk'],
    ['Notice', sandbox.notice && h('span', {}, time(sandbox.notice.at), ': ', sandbox.notice.message)],
    ['When idle', sandbox.idle_timeout && `${sandbox.idle_action} after ${duration(sandbox.idle_timeout)}`],
    ['Next timer', sandbox.expires_at && time(sandbox.expires_at)],
    ['Lifetime', sandbox.max_lifetime && duration(sandbox.max_lifetime)],
    ['Metadata', metadata.length > 0 && h('div', {}, ...metadata)],
  ])
}

/** @param {string} url */
function consoleOutput(url) {
  const output = h('div')
  const read = button('Read', async () => {
    const text = await (await send('GET', `${url}/console`)).text()
    fill(output, textBox('VM console', text || 'The VM has written nothing.'))
  }, { of: 'the VM’s console' })
  return h('div', { class: 'stack' }, subheading('VM console', read), output)
}
