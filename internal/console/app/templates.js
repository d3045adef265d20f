import { adminRoot, get, path } from './api.js'
import { buildTable } from './builds.js'
import { h, link, redraw } from './dom.js'
import { bytes, shortDigest, tags, time } from './format.js'
import { createSandbox } from './sandboxes.js'
import { pageOf, pagesOf, table } from './table.js'
import { button, heading, subheading } from './widgets.js'

/** @import { View } from './widgets.js' */

/**
 * Whose templates are shown: the operator API has the same routes, for the built-in ones.
 * @typedef {{ title: string, route: string, api: string }} Owner
 */

/** @type {Owner} */
export const own = { title: 'Templates', route: '/templates', api: '/v1' }
/** @type {Owner} */
export const builtIn = { title: 'Built-in templates', route: '/built-in', api: adminRoot }

/**
 * @param {AbortSignal} signal
 * @param {Owner} owner
 * @returns {View}
 */
export function templatesView(signal, owner) {
  const list = table({
    label: 'Templates',
    signal,
    every: 10_000,
    load: pagesOf(`${owner.api}/templates`),
    key: (/** @type {Template} */ template) => template.name,
    columns: {
      Name: (template) => h('span', {}, link(owner.route + path`/${template.name}`, template.name), template.description && h('small', {}, template.description)),
      Owner: (template) => (template.builtin ? 'Built in' : 'Yours'),
      Tags: (template) => tags(template.variants.flatMap((release) => release.tags)),
      Releases: (template) => String(template.variants.length),
      Updated: (template) => time(template.updated_at),
    },
    whenEmpty: ['No templates yet. The first host to start publishes ', h('code', {}, 'base'), '.'],
  })
  return { element: h('div', { class: 'stack' }, heading(owner.title), list.element, subheading('Builds'), buildTable(signal, owner)) }
}

/**
 * @param {AbortSignal} signal
 * @param {Owner} owner
 * @param {string} name
 * @returns {View}
 */
export function templateView(signal, owner, name) {
  const description = h('p', { class: 'muted' })
  const releases = table({
    label: 'Releases',
    signal,
    every: 10_000,
    async load(cursor) {
      /** @type {Template} */
      const template = await get(owner.api + path`/templates/${name}`)
      redraw(description, template.description, () => [template.description])
      return pageOf(template.variants, cursor)
    },
    key: (release) => release.content_hash,
    columns: {
      Digest: (release) => shortDigest(release.content_hash),
      Tags: (release) => tags(release.tags),
      Size: (release) => bytes(release.artifact_size_bytes),
      Built: (release) => time(release.built_at),
      ...owner === own && {
        Actions: (/** @type {Release} */ { reference }) => button('New sandbox', () => createSandbox({ template: reference }), { of: `from ${reference}` }),
      },
    },
    whenEmpty: ['No release yet. A build that succeeds makes one.'],
  })
  return {
    element: h('div', { class: 'stack' }, heading(name), description,
      subheading('Releases'), releases.element, subheading('Builds'), buildTable(signal, owner, name)),
  }
}
