// Package settings reads each service binary's configuration from its environment.
package settings

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/caarlos0/env/v11"
)

// Service is what the Lambdas and hostd all need.
type Service struct {
	Table            string `env:"SANDBAR_TABLE,notEmpty"`
	Bucket           string `env:"SANDBAR_BUCKET,notEmpty"`
	DispatchQueueURL string `env:"SANDBAR_DISPATCH_QUEUE_URL,notEmpty"`
	// DataURL is the load balancer in front of the hosts.
	DataURL string `env:"SANDBAR_DATA_URL,notEmpty"`
	// Domain is the parent of the per-port host names. It may end in ":port".
	Domain string `env:"SANDBAR_DOMAIN,notEmpty"`
	// Name tells this deployment's queues and secrets from others in the account.
	Name string `env:"SANDBAR_NAME" envDefault:"sandbar"`
	// SearchSignedURLs finds the sandbox of a signed E2B URL that names none by
	// reading them all. It is for the local stack.
	SearchSignedURLs bool `env:"SANDBAR_SEARCH_SIGNED_URLS"`

	DefaultVCPU      int `env:"SANDBAR_DEFAULT_VCPU" envDefault:"1"`
	DefaultMemoryMiB int `env:"SANDBAR_DEFAULT_MEMORY_MIB" envDefault:"512"`
	DefaultDiskMiB   int `env:"SANDBAR_DEFAULT_DISK_MIB" envDefault:"10240"`
	// MaxMemoryMiB is the most memory that a request may give one VM; see CheckShape.
	MaxMemoryMiB int `env:"SANDBAR_MAX_MEMORY_MIB" envDefault:"65536"`

	// CapacityWait is how long an operation waits for a host with room.
	CapacityWait time.Duration `env:"SANDBAR_CAPACITY_WAIT" envDefault:"25m"`
	// OperationTimeout is how long a host may work on one operation; see TimeLimit.
	OperationTimeout time.Duration `env:"SANDBAR_OPERATION_TIMEOUT" envDefault:"15m"`
	// RingAgain is how long pending work may lie before the reconciler rings for it.
	RingAgain time.Duration `env:"SANDBAR_RING_AGAIN" envDefault:"30s"`
	HostLease time.Duration `env:"SANDBAR_HOST_LEASE" envDefault:"3m"`
	// CollectGrace is how long collection spares what was just written or dropped.
	// It must outlast the longest operation plus one pass.
	CollectGrace time.Duration `env:"SANDBAR_COLLECT_GRACE" envDefault:"1h"`

	// RequestsPerSecond is each organization's rate limit on the API origin, and on each host; zero is none.
	RequestsPerSecond int `env:"SANDBAR_REQUESTS_PER_SECOND" envDefault:"1000"`
	// MaxSecrets is how many secrets each organization may store through the API; zero is no limit.
	MaxSecrets int `env:"SANDBAR_MAX_SECRETS" envDefault:"100"`
	// AuditRetention is how long an audit entry is kept; zero keeps no log.
	AuditRetention time.Duration `env:"SANDBAR_AUDIT_RETENTION" envDefault:"2160h"`
}

// Host configures hostd.
type Host struct {
	Service

	Dir string `env:"SANDBAR_HOST_DIR" envDefault:"/var/lib/sandbar"`
	// StoreDir, if set, holds the embedded back end, which takes the place of each AWS service
	// that no AWS_ENDPOINT_URL* names. StoreURL is the origin that takes its uploads.
	StoreDir string `env:"SANDBAR_STORE_DIR"`
	StoreURL string `env:"SANDBAR_STORE_URL"`
	// InstanceID ties the host to its instance in the Auto Scaling group.
	InstanceID string `env:"SANDBAR_INSTANCE_ID"`
	// Listen is where hostd serves; other hosts must be able to dial it.
	Listen string `env:"SANDBAR_HOST_LISTEN,notEmpty"`
	// MetricsListen is where hostd serves Prometheus, with no authentication. Empty is nowhere.
	MetricsListen string `env:"SANDBAR_METRICS_LISTEN"`
	// VMM is "firecracker", "qemu" or "auto".
	VMM            string `env:"SANDBAR_VMM" envDefault:"firecracker"`
	AllowEmulation bool   `env:"SANDBAR_ALLOW_EMULATION"`
	FirecrackerDir string `env:"SANDBAR_FIRECRACKER_DIR"`
	// FirecrackerKept has a folder for each other version whose snapshots are restored.
	FirecrackerKept string `env:"SANDBAR_FIRECRACKER_KEPT" envDefault:"/opt/sandbar/firecracker"`

	// VCPU, MemoryMiB and DiskMiB are what sandboxes may reserve in all. Zero takes the
	// machine's, multiplied by the overcommit.
	VCPU             int     `env:"SANDBAR_HOST_VCPU"`
	MemoryMiB        int     `env:"SANDBAR_HOST_MEMORY_MIB"`
	DiskMiB          int     `env:"SANDBAR_HOST_DISK_MIB"`
	CPUOvercommit    float64 `env:"SANDBAR_CPU_OVERCOMMIT" envDefault:"8"`
	MemoryOvercommit float64 `env:"SANDBAR_MEMORY_OVERCOMMIT" envDefault:"1"`
	DiskOvercommit   float64 `env:"SANDBAR_DISK_OVERCOMMIT" envDefault:"4"`
	// CacheMiB bounds the layers and snapshots that no sandbox is using.
	CacheMiB int64 `env:"SANDBAR_CACHE_MIB" envDefault:"20480"`

	// MinFreeDiskMiB is the free space, beyond the room for a suspend, below which
	// the host takes no more VMs. At half of it, guests are held.
	MinFreeDiskMiB int64 `env:"SANDBAR_MIN_FREE_DISK_MIB" envDefault:"20480"`

	// SavesAtOnce and LargeSavesAtOnce bound the snapshots of each size that the host takes at a time.
	SavesAtOnce      int `env:"SANDBAR_SAVES_AT_ONCE" envDefault:"16"`
	LargeSavesAtOnce int `env:"SANDBAR_LARGE_SAVES_AT_ONCE" envDefault:"4"`
	// DiskSaveInterval is how soon what a running sandbox writes is in S3, unless the sandbox has its own. Zero is never.
	DiskSaveInterval time.Duration `env:"SANDBAR_DISK_SAVE_INTERVAL" envDefault:"1m"`
	// DiskSavesAtOnce bounds the small ones of those saves that the host works on at a time.
	DiskSavesAtOnce int `env:"SANDBAR_DISK_SAVES_AT_ONCE" envDefault:"8"`

	// BootTimeout bounds a guest's boot, and AgentTimeout its silence while in
	// use. Zero takes 20 s for each, or minutes under emulation.
	// A large guest gets more time to boot, to flush and for storage; see ForMemory.
	BootTimeout  time.Duration `env:"SANDBAR_BOOT_TIMEOUT"`
	AgentTimeout time.Duration `env:"SANDBAR_AGENT_TIMEOUT"`
	// FlushWait is how long a guest that is flushing its disk may write nothing. It
	// is also all the time that a flush gets when the memory is saved too.
	FlushWait time.Duration `env:"SANDBAR_FLUSH_WAIT" envDefault:"30s"`
	// StorageWait is how long an operation goes on trying while S3 or DynamoDB fails.
	StorageWait time.Duration `env:"SANDBAR_STORAGE_WAIT" envDefault:"3m"`

	QueuePoll time.Duration `env:"SANDBAR_QUEUE_POLL" envDefault:"20s"`

	// EgressOpen are internal ranges that tenants' rules may reach after all.
	EgressOpen []netip.Prefix `env:"SANDBAR_EGRESS_OPEN"`
	// EgressDeny are closed to every sandbox, beside the built-in ranges.
	EgressDeny []netip.Prefix `env:"SANDBAR_EGRESS_DENY"`
	// EgressResolver is a DNS server's "ip:port"; empty takes the machine's.
	EgressResolver string `env:"SANDBAR_EGRESS_RESOLVER"`
	// DNSPacketsPerSecond bounds what sandboxes and builds together make the host
	// send to its resolver. Zero takes a default that suits EC2.
	DNSPacketsPerSecond int `env:"SANDBAR_DNS_PACKETS_PER_SECOND"`
}

// Parse reads a T from environ, whose entries are "KEY=value".
func Parse[T any](environ []string) (T, error) {
	parsed, err := env.ParseAsWithOptions[T](env.Options{Environment: env.ToMap(environ)})
	if checked, ok := any(parsed).(interface{ check() error }); ok && err == nil {
		err = checked.check()
	}
	if err != nil {
		return parsed, fmt.Errorf("read settings: %w", err)
	}
	return parsed, nil
}

// IdleAWSConnections are kept to each service. With the SDK's 10, a read of 16
// shards or a fetch of 16 ranges would make new TLS connections each time.
const IdleAWSConnections = 64
