import type { Terminal } from '@xterm/xterm'

export class FitAddon {
  activate(terminal: Terminal): void
  dispose(): void
  fit(): void
}
