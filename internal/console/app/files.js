// Contents go by the data plane, which has no limit of size and is not the console's origin.
import { call, dataURL, hasStatus, path, send } from './api.js'
import { fill, focus, h } from './dom.js'
import { bytes, describe, none, time } from './format.js'
import { pageOf, table } from './table.js'
import { alarm, ask, button, empty, field, form, notify, row, subheading, textBox } from './widgets.js'

const previewBytes = 256 << 10
const entriesPerPage = 100
const byName = new Intl.Collator(undefined, { numeric: true })

/** @type {(folder: string, name: string) => string} */
const join = (folder, name) => `${folder.replace(/\/$/, '')}/${name}`
/** @param {string} file */
const parentOf = (file) => file.replace(/\/[^/]*\/?$/, '') || '/'

/**
 * @param {AbortSignal} signal
 * @param {string} url
 * @param {{ folder: string }} place Where the user is, kept for their return.
 */
export function filesPanel(signal, url, place) {
  const location = field('Path', 'path', { required: true, class: 'mono' })
  const typed = /** @type {HTMLInputElement} */ (location.lastChild)
  const content = h('div', { class: 'stack' }, empty('Loading…'))
  const picker = h('input', { type: 'file', multiple: true, hidden: true })
  const progress = h('span', { role: 'status', class: 'muted' })
  let shown = place.folder
  let visits = 0

  /** @type {(verb: string, file: string) => Promise<any>} */
  const files = (verb, file) => call('POST', `${url}/files:${verb}`, { path: file }, { signal })
  /** @type {(kind: 'content' | 'archive', file: string) => string} */
  const transferURL = (kind, file) => dataURL + url + path`/files/${kind}?path=${file}`

  /** @param {string} file */
  async function resolve(file) {
    for (let links = 0; links < 40; links++) {
      /** @type {{ entry: FileEntry }} */
      const { entry } = await files('stat', file)
      if (!entry.symlink_target) return entry
      file = entry.symlink_target.startsWith('/') ? entry.symlink_target : join(parentOf(entry.path), entry.symlink_target)
    }
    throw new Error(`${file}: too many levels of symbolic links`)
  }

  /** @param {string} file A folder is listed, and anything else is shown. */
  async function open(file) {
    const visit = ++visits
    const entry = await resolve(file)
    const folder = entry.file_type === 'directory'
    const view = await (folder ? listing(entry.path) : preview(entry))
    if (visit !== visits) return
    typed.value = shown = entry.path
    place.folder = folder ? entry.path : parentOf(entry.path)
    const hadFocus = content.contains(document.activeElement)
    content.replaceChildren(...view)
    if (hadFocus) focus(content)
  }

  /** @param {string} folder */
  async function listing(folder) {
    /** @type {{ entries: FileEntry[] }} */
    const { entries } = await files('list', folder)
    const isFolder = (/** @type {FileEntry} */ entry) => entry.file_type === 'directory'
    entries.sort((a, b) => Number(isFolder(b)) - Number(isFolder(a)) || byName.compare(a.name, b.name))
    return [table({
      label: 'Files',
      signal,
      every: 0,
      load: async (cursor) => pageOf(entries, cursor, entriesPerPage),
      // Names that are not UTF-8 can look alike.
      key: (entry) => String(entries.indexOf(entry)),
      columns: {
        Name: (entry) => h('span', {},
          button(entry.name + (isFolder(entry) ? '/' : ''), () => open(entry.path), { kind: 'plain' }),
          entry.symlink_target && h('span', { class: 'muted' }, ' → ', h('bdi', {}, entry.symlink_target))),
        Size: (entry) => (entry.file_type === 'file' ? bytes(entry.size_bytes) : none),
        Mode: (entry) => h('code', {}, entry.mode.toString(8).padStart(3, '0')),
        Modified: (entry) => time(entry.modified_at),
        Actions: (entry) => (entry.file_type === 'file' || isFolder(entry)) && downloadButton(entry),
      },
      whenEmpty: ['This folder is empty.'],
    }).element]
  }

  /** @param {FileEntry} entry */
  async function preview(entry) {
    if (entry.file_type !== 'file') return [empty('This is a device, pipe or socket, which has no content to show.')]
    const start = await readStart(await send('GET', transferURL('content', entry.path), { signal }))
    const cut = start.length > previewBytes
    const text = new TextDecoder().decode(start.subarray(0, previewBytes), { stream: cut })
    return [
      subheading(entry.name, h('span', { class: 'muted' }, `${cut ? `The first ${bytes(previewBytes)} of ` : ''}${bytes(entry.size_bytes)}`), downloadButton(entry)),
      text && !text.includes('\0') ? textBox('Content', text) : h('div', { class: 'card' }, empty(text ? 'This file is not text. Download it instead.' : 'This file is empty.')),
    ]
  }

  /** @param {FileEntry} entry */
  function downloadButton(entry) {
    const folder = entry.file_type === 'directory'
    return button('Download', async () => {
      const response = await send('GET', transferURL(folder ? 'archive' : 'content', entry.path))
      // A blob's URL has the console's origin, so its type must be one that no browser renders.
      const href = URL.createObjectURL(new Blob([await response.blob()], { type: 'application/octet-stream' }))
      h('a', { href, download: entry.name + (folder ? '.tar' : '') }).click()
      setTimeout(() => URL.revokeObjectURL(href), 60_000)
    }, { of: entry.name })
  }

  /** @param {File[]} chosen */
  async function upload(chosen) {
    const { folder } = place
    for (const file of chosen) {
      const target = join(folder, file.name)
      const exists = await call('POST', `${url}/files:stat`, { path: target }).catch((error) => (hasStatus(error, 404) ? null : Promise.reject(error)))
      if (exists && !await ask({ title: `Replace ${file.name}?`, text: `${folder} has a file of that name.`, verb: 'Replace', danger: true })) continue
      progress.textContent = `Uploading ${file.name} (${bytes(file.size)})…`
      await send('PUT', transferURL('content', target), { body: file })
      notify(`Uploaded ${file.name}.`)
    }
    if (!signal.aborted && place.folder === folder) await open(folder)
  }

  picker.onchange = () => {
    upload([...picker.files ?? []]).catch((error) => notify(describe(error), true)).finally(() => fill(progress))
    picker.value = ''
  }
  open(place.folder).catch((error) => fill(content, alarm(describe(error))))
  return h('div', { class: 'stack' },
    h('div', { class: 'path' },
      form([location], h('button', {}, 'Go'), (values) => open(typed.value === shown ? shown : values.path)),
      row(button('Up', () => open(parentOf(shown))), button('Upload', () => picker.click(), { kind: 'primary' }), picker)),
    progress, content)
}

/**
 * Reads just past what a preview shows, whatever size the guest claims for the file.
 * @param {Response} response
 */
async function readStart(response) {
  const start = new Uint8Array(previewBytes + 1)
  const reader = response.body?.getReader()
  let length = 0
  while (reader && length < start.length) {
    const { value } = await reader.read()
    if (!value) break
    const part = value.subarray(0, start.length - length)
    start.set(part, length)
    length += part.length
  }
  await reader?.cancel()
  return start.subarray(0, length)
}
