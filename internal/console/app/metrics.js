import { get, hasStatus } from './api.js'
import { h, redraw } from './dom.js'
import { bytes, none } from './format.js'
import { tile, watch } from './widgets.js'

const samplesKept = 45
const labels = ['CPU', 'Memory', 'Disk', 'Network']

/** @typedef {Stats & { at: number }} Sample */

/**
 * A running sandbox's use of resources. Sampling does not keep it awake.
 * @param {AbortSignal} signal
 * @param {string} url
 * @param {() => Sandbox | undefined} current
 */
export function metrics(signal, url, current) {
  const tiles = h('div', { class: 'tiles' })
  /** @type {Sample[]} */
  let samples = []
  let lastState = ''
  const { trouble, refresh } = watch({
    signal,
    every: 2000,
    // A 409 says that it stopped running since its state was read.
    load: async () => (current()?.state === 'running' ? get(`${url}/stats`).catch((error) => (hasStatus(error, 409) ? null : Promise.reject(error))) : null),
    draw(/** @type {Stats | null} */ stats) {
      samples = stats ? [...samples.slice(-samplesKept), { ...stats, at: performance.now() }] : []
      redraw(tiles, [stats, samples.at(-1)?.at], () => (stats
        ? drawTiles(samples, current()?.allocated_resources.vcpu ?? 1)
        : labels.map((label) => tile(label, none, 'while it runs'))))
    },
  })
  return {
    element: h('div', { class: 'stack' }, trouble, tiles),
    /** @param {string} state */
    follow(state) {
      if (state !== lastState) refresh()
      lastState = state
    },
  }
}

/**
 * @param {Sample[]} samples
 * @param {number} vcpus
 */
function drawTiles(samples, vcpus) {
  const now = samples[samples.length - 1]
  /** @param {(sample: Sample) => number} counter */
  const perSecond = (counter) => samples.slice(1).map((sample, i) => Math.max(0, counter(sample) - counter(samples[i])) * 1000 / (sample.at - samples[i].at))
  const cpu = perSecond((sample) => sample.cpu_usage_usec).map((rate) => Math.min(100, rate / 1e4 / vcpus))
  const traffic = perSecond((sample) => sample.network_rx_bytes + sample.network_tx_bytes)
  return [
    tile('CPU', cpu.length > 0 ? `${Math.round(cpu[cpu.length - 1])}%` : none, `of ${vcpus} vCPU`, sparkline(cpu, 100)),
    tile('Memory', bytes(now.memory_current), `of ${bytes(now.memory_max)}`, sparkline(samples.map((sample) => sample.memory_current), now.memory_max)),
    tile('Disk', bytes(now.disk_current), `of ${bytes(now.disk_max)}`, sparkline(samples.map((sample) => sample.disk_current), now.disk_max)),
    tile('Network', traffic.length > 0 ? `${bytes(traffic[traffic.length - 1])}/s` : none,
      `${now.tcp_active_connections} open, ${now.tcp_denied_connections} refused`, sparkline(traffic, Math.max(...traffic, 64 << 10))),
  ]
}

/**
 * @param {number[]} values
 * @param {number} top
 */
function sparkline(values, top) {
  const namespace = 'http://www.w3.org/2000/svg'
  const picture = document.createElementNS(namespace, 'svg')
  picture.setAttribute('viewBox', `0 -5 ${Math.max(values.length - 1, 1)} 110`)
  picture.setAttribute('preserveAspectRatio', 'none')
  picture.ariaHidden = 'true'
  const line = document.createElementNS(namespace, 'polyline')
  line.setAttribute('points', values.map((value, i) => `${i},${100 - 100 * Math.min(1, value / (top || 1))}`).join(' '))
  picture.append(line)
  return picture
}
