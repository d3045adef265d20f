import { get } from './api.js'
import { h } from './dom.js'
import { time } from './format.js'
import { pageOf, table } from './table.js'

/**
 * @param {AbortSignal} signal
 * @param {string} url
 */
export function egressPanel(signal, url) {
  const list = table({
    label: 'Refused egress',
    signal,
    async load(cursor) {
      /** @type {{ refusals: Refusal[] }} */
      const { refusals } = await get(`${url}/egress-refusals`)
      return pageOf(refusals.sort((a, b) => Date.parse(b.at) - Date.parse(a.at)), cursor)
    },
    key: (refusal) => `${refusal.protocol} ${refusal.destination} ${refusal.reason}`,
    columns: {
      Destination: (refusal) => h('code', {}, refusal.destination),
      Protocol: (refusal) => refusal.protocol.toUpperCase(),
      Reason: (refusal) => h('div', { class: 'wraps' }, refusal.reason),
      Latest: (refusal) => time(refusal.at),
    },
    whenEmpty: ['Nothing has been refused.'],
  })
  const about = 'Connections and DNS queries that the network policy stopped. A suspend clears the list.'
  return h('div', { class: 'stack' }, h('p', { class: 'muted' }, about), list.element)
}
