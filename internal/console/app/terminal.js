import { focus, h } from './dom.js'
import { Shell } from './shell.js'
import { button, field, row } from './widgets.js'

const hyperlinkSequence = 8

/**
 * The terminal's tab. Its shell starts when it is first opened, and is hung up when signal aborts.
 * @param {AbortSignal} signal
 * @param {string} url
 */
export function terminalPanel(signal, url) {
  const status = h('span', { role: 'status', 'aria-label': 'Terminal' })
  const tell = (/** @type {string} */ text) => (status.textContent = text)
  const frame = h('div')
  const readerMode = field('Screen reader mode', 'reader', { type: 'checkbox' })
  const restart = button('New shell', () => start())
  const element = h('div', { class: 'stack' },
    h('div', { class: 'heading' },
      row(status, h('span', { class: 'muted', id: 'way-out' }, h('kbd', {}, 'Shift+Esc'), ' leaves the terminal')), row(readerMode, restart)),
    h('div', { class: 'screen' }, frame))
  /** @type {import('@xterm/xterm').Terminal | undefined} */
  let screen
  /** @type {Shell | undefined} */
  let shell
  let hangUp = new AbortController()
  let started = false

  async function makeScreen() {
    const [{ Terminal }, { FitAddon }] = await Promise.all([import('../xterm/xterm.mjs'), import('../xterm/addon-fit.mjs')])
    const look = getComputedStyle(document.documentElement)
    const made = new Terminal({
      fontFamily: look.getPropertyValue('--mono'), fontSize: 13, lineHeight: 1.2, scrollback: 5000, minimumContrastRatio: 4.5,
      theme: { background: look.getPropertyValue('--screen'), foreground: '#e3e8ea' },
    })
    const fitter = new FitAddon()
    made.loadAddon(fitter)
    // What a guest prints is never a link.
    made.parser.registerOscHandler(hyperlinkSequence, () => true)
    made.attachCustomKeyEventHandler((event) => {
      if (event.key !== 'Escape' || !event.shiftKey) return true
      event.preventDefault()
      focus(restart)
      return false
    })
    made.onData((text) => shell?.input(new TextEncoder().encode(text)))
    made.onBinary((text) => shell?.input(Uint8Array.from(text, (byte) => byte.charCodeAt(0))))
    made.onResize(() => shell?.resize())
    readerMode.onchange = () => (made.options.screenReaderMode = Boolean(readerMode.querySelector(':checked')))
    made.open(frame)
    made.textarea?.setAttribute('aria-describedby', 'way-out')
    fitter.fit()
    const resizes = new ResizeObserver(() => frame.isConnected && fitter.fit())
    resizes.observe(frame)
    signal.addEventListener('abort', () => {
      resizes.disconnect()
      made.dispose()
    })
    return made
  }

  async function start() {
    hangUp.abort()
    hangUp = new AbortController()
    const ended = AbortSignal.any([signal, hangUp.signal])
    try {
      screen ??= await makeScreen()
    } catch {
      tell('The terminal could not be loaded. Reload the page.')
      return
    }
    screen.reset()
    screen.focus()
    const tellWhileCurrent = (/** @type {string} */ text) => ended.aborted || tell(text)
    shell = new Shell(screen, tellWhileCurrent, ended)
    shell.run(url).then(tellWhileCurrent)
  }

  addEventListener('pagehide', () => hangUp.abort(), { signal })
  return {
    started: () => started,
    open() {
      // By then the element is in the page.
      queueMicrotask(started ? () => screen?.focus() : () => restart.click())
      started = true
      return element
    },
  }
}
