// The parts of the API's replies that the console reads.

type Role = 'organization' | 'administrator'

interface Page<T> { data: T[], next_cursor?: string | null }
interface Shape { vcpu: number | null, memory_mib: number | null, disk_mib?: number | null }

interface Sandbox {
  id: string
  name: string | null
  state: string
  failure_code: string | null
  notice: { message: string, at: string } | null
  conditions: { message: string }[]
  template: string | null
  allocated_resources: Shape
  vmm: string | null
  metadata: Record<string, string | number | boolean>
  expires_at: string | null
  idle_timeout: string | null
  idle_action: string | null
  max_lifetime?: string
  saved_at: string | null
  disk_saved_at: string | null
  on_host_loss: string
  saved_with_memory: boolean
  unsaved_work_lost: boolean
  created_at: string
}

interface Operation { state: string, terminal_error: { message: string } | null }
interface Accepted { operation_id: string, sandbox_id: string, operation?: Operation, children?: Accepted[] }

interface Usage {
  org_id: string
  sandboxes: number
  vcpu: number
  memory_mib: number
  disk_mib: number
  stored_bytes: number
  limits: { sandboxes?: number, vcpu?: number, memory_mib?: number, disk_mib?: number, stored_bytes?: number }
}

interface Stats {
  cpu_usage_usec: number
  memory_current: number
  memory_max: number
  disk_current: number
  disk_max: number
  network_tx_bytes: number
  network_rx_bytes: number
  tcp_active_connections: number
  tcp_denied_connections: number
}

interface TerminalSession { attach: { url: string, token: string } }

type Frame =
  | { type: 'attached' | 'backend_reconnecting' | 'backend_reconnected' | 'resync_required' }
  | { type: 'stdout', seq: number, data_base64: string }
  | { type: 'process_exited', exit_code: number }
  | { type: 'error', message: string, retryable: boolean }
  | { type: 'closed', reason: string }

interface FileEntry {
  path: string
  name: string
  file_type: 'file' | 'directory' | 'symlink' | 'other'
  size_bytes: number
  mode: number
  modified_at: string | null
  symlink_target: string | null
}

interface Snapshot {
  id: string
  sandbox_id: string
  snapshot_type: string
  state: string
  label: string | null
  retention_tier: string | null
  size_bytes: number | null
  failure_reason: string | null
  created_at: string
}

interface Refusal { at: string, protocol: string, destination: string, reason: string }

interface Release { reference: string, content_hash: string, tags: string[], built_at: string | null, artifact_size_bytes: number | null }
interface Template { name: string, description: string | null, builtin: boolean, variants: Release[], updated_at: string }

interface Build {
  job_id: string
  template_name: string
  image?: string
  state: string
  publish_tags: string[]
  content_hash: string | null
  error: string | null
  created_at: string
  ended_at: string | null
}

interface BuildLog { entries: { level: string, step: string, message: string }[], next_offset: number, build: Build }

interface Host {
  id: string
  state: string
  url: string
  cordoned: boolean
  restores: { vmm: string, version: string, cpu: string }[] | null
  capacity: { vcpu: number, memory_mib: number, disk_mib: number }
  reserved: { vcpu: number, memory_mib: number, disk_mib: number }
  sandboxes: number
  started_at: string
  quarantine?: string
  quarantined_vms?: { id: string, cause: string }[]
}

interface PoolSubject extends Shape { id: string, org_id?: string, template_name: string }

interface Pool extends PoolSubject {
  content_hash: string
  target_ready_slots: number
  refill_per_tick: number
  max_warming_slots: number
  enabled: boolean
  policy_id: string | null
  ready_slots: number
  warming_slots: number
  claimed_slots: number
}

interface PoolPolicy extends PoolSubject { min_ready_slots: number, max_ready_slots: number, retain_releases: number }
