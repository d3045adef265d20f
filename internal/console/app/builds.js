import { call, get, path } from './api.js'
import { h, link, redraw } from './dom.js'
import { badge, shortDigest, shortID, tags, time } from './format.js'
import { pagesOf, table } from './table.js'
import { alarm, ask, button, facts, row, subheading, textBox, watch } from './widgets.js'

/** @import { Owner } from './templates.js' */

/**
 * @param {AbortSignal} signal
 * @param {Owner} owner
 * @param {string} [template] Leaves out the others' builds.
 */
export function buildTable(signal, owner, template = '') {
  return table({
    label: 'Builds',
    signal,
    load: pagesOf(`${owner.api}/template-builds`, { template }),
    key: (/** @type {Build} */ build) => build.job_id,
    columns: {
      Log: (build) => link(owner.route + path`/${build.template_name}/${build.job_id}`, shortID(build.job_id)),
      State: (build) => badge(build.state),
      Template: (build) => build.image ?? build.template_name,
      Tags: (build) => tags(build.publish_tags),
      Started: (build) => time(build.created_at),
    },
    whenEmpty: owner.api === '/v1'
      ? ['No builds in the last week. Start one with ', h('code', {}, 'sandbar template build NAME DIR'), '.']
      : ['No builds in the last week.'],
  }).element
}

/**
 * A build and its log, which is followed until it ends.
 * @param {AbortSignal} signal
 * @param {Owner} owner
 * @param {string} template
 * @param {string} id
 * @returns {import('./widgets.js').View}
 */
export function buildView(signal, owner, template, id) {
  const url = owner.api + path`/templates/${template}/builds/${id}`
  const state = h('span', { role: 'status', 'aria-label': 'State' })
  const buttons = row()
  const summary = h('div', { class: 'stack' })
  const log = textBox('Build log', 'Nothing has been logged.')
  const over = new AbortController()
  let offset = 0
  const cancel = () => ask(
    { title: 'Stop this build?', text: 'It publishes nothing. The steps that it finished stay cached.', verb: 'Stop the build', danger: true },
    () => call('POST', `${url}:cancel`))

  /** @param {BuildLog['entries']} entries */
  function append(entries) {
    const following = log.scrollHeight - log.scrollTop - log.clientHeight < 20
    if (offset === 0) log.replaceChildren()
    log.append(h('div', {}, ...entries.map(({ level, step, message }) => h('div', { class: `line ${level}` }, h('span', {}, step), h('span', {}, message)))))
    if (following) log.scrollTop = log.scrollHeight
  }

  const { trouble, refresh } = watch({
    signal: AbortSignal.any([signal, over.signal]),
    every: 1500,
    load: () => get(`${url}/logs?offset=${offset}`),
    draw(/** @type {BuildLog} */ { entries, next_offset, build }) {
      redraw(state, build.state, () => [badge(build.state)])
      redraw(buttons, build.ended_at, () => [!build.ended_at && button('Stop the build', cancel, { kind: 'danger' })])
      redraw(summary, build, () => [build.error && alarm(build.error), h('div', { class: 'card padded' }, facts([
        ['ID', h('code', {}, build.job_id)],
        ['Tags', tags(build.publish_tags)],
        ['Release', build.content_hash && (build.image ?? link(owner.route + path`/${template}`, shortDigest(build.content_hash)))],
        ['Started', time(build.created_at)],
        ['Ended', build.ended_at && time(build.ended_at)],
      ]))])
      if (entries.length > 0) {
        append(entries)
        offset = next_offset
        refresh()
      } else if (build.ended_at) {
        over.abort()
      }
    },
  })
  const header = h('header', { class: 'heading' }, row(h('h1', {}, `Build of ${template}`), state), buttons)
  return { element: h('div', { class: 'stack' }, header, trouble, summary, subheading('Log'), log) }
}
