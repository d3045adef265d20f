import { call, finish, get, path } from './api.js'
import { h, link, redraw } from './dom.js'
import { MiB, badge, bytes, describe, nameOf, none, shortID, size, time } from './format.js'
import { pagesOf, table } from './table.js'
import { ask, button, field, heading, notify, tile, watch } from './widgets.js'

/**
 * @param {AbortSignal} signal
 * @returns {import('./widgets.js').View}
 */
export function sandboxesView(signal) {
  const tiles = h('div', { class: 'tiles' })
  const usage = watch({
    signal,
    every: 8000,
    load: () => get('/v1/usage'),
    draw: (/** @type {Usage} */ used) => redraw(tiles, usageFigures(used), () => usageFigures(used).map((figures) => tile(...figures))),
  })
  const list = table({
    label: 'Sandboxes',
    signal,
    load: pagesOf('/v1/sandboxes'),
    key: (/** @type {Sandbox} */ sandbox) => sandbox.id,
    columns: {
      Name: (sandbox) => link(path`/sandboxes/${sandbox.id}`, nameOf(sandbox)),
      State: (sandbox) => badge(sandbox.state),
      Template: (sandbox) => sandbox.template ?? none,
      Size: (sandbox) => size(sandbox.allocated_resources),
      Created: (sandbox) => time(sandbox.created_at),
      ID: (sandbox) => h('code', { title: sandbox.id }, shortID(sandbox.id)),
    },
    whenEmpty: ['No sandboxes yet. Make one with “New sandbox”, or with ', h('code', {}, 'sandbar create'), '.'],
  })
  const create = button('New sandbox', () => createSandbox({ template: 'base' }), { kind: 'primary' })
  return { element: h('div', { class: 'stack' }, heading('Sandboxes', create), usage.trouble, tiles, list.element) }
}

/**
 * @param {Usage} used
 * @returns {[string, string, string][]}
 */
function usageFigures(used) {
  /** @type {[string, keyof Usage['limits'], (amount: number) => string][]} */
  const quotas = [
    ['Sandboxes', 'sandboxes', String],
    ['vCPUs', 'vcpu', String],
    ['Memory', 'memory_mib', (amount) => bytes(amount * MiB)],
    ['Disk', 'disk_mib', (amount) => bytes(amount * MiB)],
    ['Storage, as last measured', 'stored_bytes', bytes],
  ]
  return quotas.map(([label, quota, show]) => {
    const limit = used.limits[quota]
    return [label, show(used[quota]), limit === undefined ? 'no quota' : `of ${show(limit)}`]
  })
}

/**
 * Asks for the rest of a new sandbox, and goes to its page.
 * @param {{ template?: string, snapshot_id?: string }} source
 */
export function createSandbox({ template, snapshot_id }) {
  const fields = [
    field('Name', 'name', { placeholder: 'Optional' }),
    ...template ? [
      field('Template', 'template', { value: template, required: true, list: 'templates' }),
      suggestions('templates', '/v1/templates?limit=100'),
      field('Or an OCI image', 'image', { placeholder: 'Such as python:3.12' }),
      h('div', { class: 'pair' },
        field('vCPUs', 'vcpu', { type: 'number', min: 1, placeholder: 'Default' }),
        field('Memory (MiB)', 'memory_mib', { type: 'number', min: 1, placeholder: 'Default' })),
    ] : [],
    field('Suspend when idle for', 'idle_timeout', { placeholder: 'Such as 15m or 2h' }),
    field('Egress profiles', 'profiles', { placeholder: 'Such as pypi, npm' }),
  ]
  const text = snapshot_id && `It starts from the snapshot ${shortID(snapshot_id)}.`
  return ask({ title: 'New sandbox', text, fields, verb: 'Create' }, async (values) => {
    /** @type {Accepted} */
    const accepted = await call('POST', '/v1/sandboxes', {
      snapshot_id,
      ...values.image?.trim() ? { image: values.image.trim() } : { template: values.template },
      name: values.name || undefined,
      resources: { vcpu: Number(values.vcpu) || undefined, memory_mib: Number(values.memory_mib) || undefined },
      idle_timeout: values.idle_timeout || undefined,
      egress_profiles: values.profiles.match(/[^\s,]+/g) ?? undefined,
    })
    // An unknown template ends the operation at once, and belongs in the dialog.
    if (accepted.operation) await finish(accepted)
    location.hash = path`/sandboxes/${accepted.sandbox_id}`
    finish(accepted).catch((error) => notify(describe(error), true))
  })
}

/**
 * @param {string} id
 * @param {string} url
 */
function suggestions(id, url) {
  const list = h('datalist', { id })
  get(url).then(
    (/** @type {Page<Template>} */ page) => list.append(...page.data.map(({ name }) => h('option', { value: name }))),
    () => list.remove()) // a name can still be typed
  return list
}
