import { call, finish, path } from './api.js'
import { h, link } from './dom.js'
import { badge, bytes, shortID, time } from './format.js'
import { createSandbox } from './sandboxes.js'
import { pagesOf, table } from './table.js'
import { ask, button, field, heading, notify, row, subheading } from './widgets.js'

/** @param {Snapshot} snapshot */
const labelOf = (snapshot) => snapshot.label?.trim() || shortID(snapshot.id)

/**
 * All of the organization's snapshots, since checkpoints outlive their sandboxes.
 * @param {AbortSignal} signal
 * @returns {import('./widgets.js').View}
 */
export function snapshotsView(signal) {
  const list = snapshotTable(signal, '/v1/snapshots', 'No snapshots yet. Take one on a sandbox’s Snapshots tab.')
  return { element: h('div', { class: 'stack' }, heading('Snapshots'), list.element) }
}

/**
 * @param {AbortSignal} signal
 * @param {string} url The sandbox's.
 * @param {() => unknown} changed
 */
export function snapshotsPanel(signal, url, changed) {
  /** @param {Snapshot} snapshot */
  async function rollBack(snapshot) {
    const text = 'The sandbox’s present memory and disk are lost, and it runs on from the snapshot.'
    if (!await ask({ title: `Roll back to ${labelOf(snapshot)}?`, text, verb: 'Roll back', danger: true })) return
    await finish(await call('POST', `${url}:rollback`, { snapshot_name: snapshot.id, auto_restart: true }))
    notify(`Rolled back to ${labelOf(snapshot)}.`)
    changed()
  }

  async function take() {
    /** @type {Accepted | undefined} */
    let accepted
    const fields = [field('Label', 'label', { placeholder: 'Optional' }), field('Disk only, without memory', 'disk_only', { type: 'checkbox' })]
    await ask({ title: 'Take a snapshot', fields, verb: 'Take' }, async ({ label, disk_only }) => {
      accepted = await call('POST', `${url}:checkpoint`, { label, disk_only: Boolean(disk_only) })
    })
    if (!accepted) return
    list.refresh()
    await finish(accepted).finally(list.refresh)
    notify('The snapshot is saved.')
  }

  const list = snapshotTable(signal, `${url}/snapshots`, 'No snapshots yet. Take one to roll back to, or to start other sandboxes from.', rollBack)
  return h('div', { class: 'stack' }, subheading('Snapshots', button('Take a snapshot', take, { kind: 'primary' })), list.element)
}

/**
 * @param {AbortSignal} signal
 * @param {string} url
 * @param {string} whenEmpty
 * @param {(snapshot: Snapshot) => unknown} [rollBack] Given for one sandbox's snapshots.
 */
function snapshotTable(signal, url, whenEmpty, rollBack) {
  /** @param {Snapshot} snapshot */
  function remove(snapshot) {
    const question = { title: `Delete ${labelOf(snapshot)}?`, text: 'Sandboxes that were made from it keep what they need.', verb: 'Delete', danger: true }
    return ask(question, () => call('DELETE', path`/v1/snapshots/${snapshot.id}`)).then(list.refresh)
  }

  /** @param {Snapshot} snapshot */
  function actions(snapshot) {
    const of = labelOf(snapshot)
    const ready = snapshot.state === 'ready'
    return row(
      ready && rollBack && button('Roll back', () => rollBack(snapshot), { of: `to ${of}` }),
      ready && button('New sandbox', () => createSandbox({ snapshot_id: snapshot.id }), { of: `from ${of}` }),
      snapshot.state !== 'creating' && button('Delete', () => remove(snapshot), { kind: 'danger', of }))
  }

  /** @type {ReturnType<typeof table<Snapshot>>} */
  const list = table({
    label: 'Snapshots',
    signal,
    load: pagesOf(url),
    key: (/** @type {Snapshot} */ snapshot) => snapshot.id,
    columns: {
      Label: (snapshot) => h('span', { title: snapshot.id }, labelOf(snapshot)),
      State: (snapshot) => h('span', {}, badge(snapshot.state), snapshot.failure_reason && h('small', {}, snapshot.failure_reason)),
      ...!rollBack && { Sandbox: (/** @type {Snapshot} */ { sandbox_id }) => link(path`/sandboxes/${sandbox_id}`, shortID(sandbox_id)) },
      Holds: (snapshot) => (snapshot.snapshot_type === 'disk' ? 'Disk' : 'Memory and disk') + (snapshot.retention_tier === 'periodic' ? ', periodic' : ''),
      Size: (snapshot) => bytes(snapshot.size_bytes),
      Taken: (snapshot) => time(snapshot.created_at),
      Actions: actions,
    },
    whenEmpty: [whenEmpty],
  })
  return list
}
