import { adminRoot, call, path } from './api.js'
import { h } from './dom.js'
import { badge, shortDigest, shortID, size } from './format.js'
import { pagesOf, table } from './table.js'
import { ask, button, field, heading, row, subheading } from './widgets.js'

/** @typedef {{ noun: string, url: string, numbers: [label: string, name: string, usual: number][] }} Kind */

/** @type {Kind} */
const pools = {
  noun: 'pool',
  url: `${adminRoot}/warm-pools`,
  numbers: [['VMs to keep ready', 'target_ready_slots', 1], ['Starts a second, on each host', 'refill_per_tick', 1], ['Starts at once, on each host', 'max_warming_slots', 2]],
}

/** @type {Kind} */
const policies = {
  noun: 'policy',
  url: `${adminRoot}/warm-pool-policies`,
  numbers: [['VMs ready for each release', 'min_ready_slots', 1], ['VMs ready in all, at most', 'max_ready_slots', 2], ['Releases to keep warm', 'retain_releases', 1]],
}

/**
 * @param {AbortSignal} signal
 * @returns {import('./widgets.js').View}
 */
export function poolsView(signal) {
  /** @returns {Promise<unknown>} */
  const refresh = () => Promise.all([poolTable.refresh(), policyTable.refresh()])
  /** @param {PoolSubject} subject */
  const template = (subject) => h('span', {}, subject.template_name, subject.org_id && h('small', { title: subject.org_id }, shortID(subject.org_id)))
  /** @type {(kind: Kind, subject: PoolSubject) => HTMLElement} */
  const actions = (kind, subject) => row(
    button('Edit', () => edit(kind, subject).then(refresh), { of: `the ${kind.noun} of ${subject.template_name}` }),
    button('Delete', () => remove(kind, subject).then(refresh), { kind: 'danger', of: `the ${kind.noun} of ${subject.template_name}` }))
  const poolTable = table({
    label: 'Warm pools',
    signal,
    load: pagesOf(pools.url),
    key: (/** @type {Pool} */ pool) => pool.id,
    columns: {
      Template: template,
      Release: (pool) => shortDigest(pool.content_hash),
      State: (pool) => badge(pool.enabled ? 'enabled' : 'disabled'),
      Size: size,
      Ready: (pool) => `${pool.ready_slots} of ${pool.target_ready_slots}`,
      Warming: (pool) => String(pool.warming_slots),
      Claimed: (pool) => String(pool.claimed_slots),
      Actions: (pool) => (pool.policy_id ? h('span', { class: 'muted' }, 'Kept by a policy') : actions(pools, pool)),
    },
    whenEmpty: ['No warm pools. A pool keeps VMs of one release ready, so that creating a sandbox only claims one.'],
  })
  const policyTable = table({
    label: 'Policies',
    signal,
    load: pagesOf(policies.url),
    key: (/** @type {PoolPolicy} */ policy) => policy.id,
    columns: {
      Template: template,
      Size: size,
      'Ready for each release': (policy) => String(policy.min_ready_slots),
      'Ready at most': (policy) => String(policy.max_ready_slots),
      Releases: (policy) => String(policy.retain_releases),
      Actions: (policy) => actions(policies, policy),
    },
    whenEmpty: ['No policies. A policy moves its pools to a template’s newest releases.'],
  })
  return {
    element: h('div', { class: 'stack' },
      heading('Warm pools', button('New pool', () => edit(pools).then(refresh), { kind: 'primary' })), poolTable.element,
      subheading('Policies', button('New policy', () => edit(policies).then(refresh))), policyTable.element),
  }
}

/**
 * @param {Kind} kind
 * @param {PoolSubject & Record<string, any>} [old] Its subject stays, since another would be another pool.
 */
function edit(kind, old) {
  /** @type {(label: string, name: string, value: number) => HTMLElement} */
  const number = (label, name, value) => field(label, name, { type: 'number', min: 0, required: true, value })
  const fields = [
    ...old ? [] : [
      field('Template', 'template_name', { value: 'base', required: true }),
      field('Its organization’s ID', 'org_id', { placeholder: 'None for a built-in template' }),
      h('div', { class: 'pair' }, number('vCPUs', 'vcpu', 1), number('Memory (MiB)', 'memory_mib', 512)),
    ],
    ...kind.numbers.map(([label, name, usual]) => number(label, name, old?.[name] ?? usual)),
    kind === pools && field('Enabled', 'enabled', { type: 'checkbox', checked: old?.enabled ?? true }),
  ]
  return ask({ title: old ? `The ${kind.noun} of ${old.template_name}` : `New ${kind.noun}`, fields, verb: 'Save' }, (values) => {
    const subject = old ?? values
    return call('PUT', kind.url, {
      template_name: subject.template_name,
      org_id: subject.org_id || undefined,
      vcpu: Number(subject.vcpu),
      memory_mib: Number(subject.memory_mib),
      disk_mib: old?.disk_mib,
      ...Object.fromEntries(kind.numbers.map(([, name]) => [name, Number(values[name])])),
      ...kind === pools && { content_hash: old?.content_hash, enabled: Boolean(values.enabled) },
    })
  })
}

/** @type {(kind: Kind, subject: PoolSubject) => Promise<boolean>} */
const remove = (kind, subject) => ask(
  { title: `Delete the ${kind.noun} of ${subject.template_name}?`, text: 'Its unclaimed VMs are ended. Sandboxes are not touched.', verb: 'Delete', danger: true },
  () => call('DELETE', kind.url + path`/${subject.id}`))
