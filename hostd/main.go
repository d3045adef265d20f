// Command hostd runs one machine's sandboxes and serves the data plane.
//
// SIGTERM ends it and leaves the VMs running for the next hostd. SIGUSR1 first
// suspends every sandbox to S3 and leaves the fleet.
//
// It starts a second copy of itself, as `hostd serve-blocks`, to be its block server.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"

	"sandbar/internal/api"
	"sandbar/internal/auth"
	"sandbar/internal/backend"
	"sandbar/internal/blockserver"
	"sandbar/internal/build"
	"sandbar/internal/control"
	"sandbar/internal/dataplane"
	"sandbar/internal/egress"
	"sandbar/internal/embedded"
	"sandbar/internal/host"
	"sandbar/internal/host/localdisk"
	"sandbar/internal/host/node"
	"sandbar/internal/host/vm"
	"sandbar/internal/hostsetup"
	"sandbar/internal/image"
	"sandbar/internal/peer"
	"sandbar/internal/secrets"
	"sandbar/internal/settings"
	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
	"sandbar/internal/store"
	"sandbar/internal/telemetry"
)

// idleTimeout exceeds the load balancer's, so that the balancer closes first.
const idleTimeout = 10 * time.Minute

// answerTime is how long AWS may be silent, beyond a long poll, before a call is tried again.
const answerTime = 20 * time.Second

func main() {
	err := telemetry.Start("sandbar-hostd", os.Stderr)
	// net/http logs what a server sent unasked, which could echo an injected secret.
	slog.SetLogLoggerLevel(slog.LevelDebug)
	if err == nil && slices.Equal(os.Args[1:], []string{serveBlocksArgument}) {
		err = serveBlocks()
	} else if err == nil {
		err = run()
	}
	telemetry.Flush()
	if err != nil {
		slog.Error("hostd failed", "error", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	leave := make(chan os.Signal, 1)
	signal.Notify(leave, syscall.SIGUSR1)

	set, cloud, adapters, err := configure(ctx)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", set.Listen)
	if err != nil {
		return err
	}
	hostID, unlock, err := node.ClaimDir(localdisk.OS, set.Dir)
	if err != nil {
		return err
	}
	defer unlock() //nolint:errcheck // the process is ending, which unlocks too
	identity, err := peer.LoadIdentity(filepath.Join(set.Dir, "peer.pem"), hostID)
	if err != nil {
		return err
	}
	files, err := cache.Open(blockserver.DirsUnder(set.Dir).Cache, snapshot.On(adapters.Bucket), set.CacheMiB<<20)
	if err != nil {
		return err
	}
	blocks, err := superviseBlocks(ctx, set, files)
	if err != nil {
		return err
	}
	machine, err := newHost(ctx, cloud, adapters, files, host.Config{
		ID: hostID, Settings: set, URL: "http://" + listener.Addr().String(), Certificate: identity.Certificate(), Blocks: blocks,
	})
	defer leaveBlocks(blocks)
	if err != nil {
		return err
	}
	if err := serveMetrics(set.MetricsListen, machine); err != nil {
		return err
	}
	server := &http.Server{
		Handler:           telemetry.Requests(newHandler(ctx, adapters, machine, identity), countRequest),
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       idleTimeout,
		ConnState:         dataplane.BoundBuffers,
	}
	ended := make(chan error, 1)
	go func() { ended <- server.Serve(identity.Listen(listener.(*net.TCPListener))) }()
	go machine.Run(ctx)
	slog.Info("hostd started", "host_id", machine.ID(), "address", listener.Addr().String())

	select {
	case <-ctx.Done():
	case err = <-ended:
	case <-leave:
		err = machine.Close(ctx)
	}
	machine.VMs.EndSavePauses()
	// The sockets are left to close with the process: a stream that saw its
	// client go would tell the guest to stop keeping output for it.
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func configure(ctx context.Context) (set settings.Host, cloud aws.Config, adapters backend.Backend, err error) {
	if set, err = settings.Parse[settings.Host](os.Environ()); err != nil {
		return set, cloud, adapters, err
	}
	cloud, err = config.LoadDefaultConfig(ctx, config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(
		func(transport *http.Transport) {
			transport.ResponseHeaderTimeout = set.QueuePoll + answerTime
			transport.MaxIdleConnsPerHost = settings.IdleAWSConnections
		})))
	if err != nil {
		return set, cloud, adapters, fmt.Errorf("read AWS settings: %w", err)
	}
	adapters, err = openBackend(set, cloud)
	return set, cloud, adapters, err
}

// openBackend returns AWS's services, or on one server the embedded ones.
func openBackend(set settings.Host, cloud aws.Config) (backend.Backend, error) {
	onAWS := backend.AWS(set.Service, cloud)
	if set.StoreDir == "" {
		return onAWS, nil
	}
	own, err := embedded.Open(set.StoreDir)
	if err != nil {
		return backend.Backend{}, err
	}
	return backend.EndpointsInEnvironment().Choose(onAWS, own.Backend(set.StoreURL)), nil
}

// newHost adds the machine's real parts to cfg.
func newHost(ctx context.Context, cloud aws.Config, adapters backend.Backend, files *cache.Cache, cfg host.Config) (_ *host.Host, err error) {
	set := cfg.Settings
	if cfg.Driver, err = hostsetup.Driver(set); err != nil {
		return nil, err
	}
	if cfg.Kept, err = hostsetup.KeptDrivers(set.FirecrackerKept, cfg.Driver); err != nil {
		return nil, err
	}
	if cfg.Agent, err = readAgent(); err != nil {
		return nil, err
	}
	table, objects := store.On(adapters.Table), files.Store()
	vault := secrets.On(adapters.Vault, set.Name)
	proxy := egress.New(egress.Config{
		Open: set.EgressOpen, Deny: set.EgressDeny, Resolver: set.EgressResolver, DNSPacketsPerSecond: set.DNSPacketsPerSecond,
		Secrets: vault, Authority: vault,
	})
	builder := &build.Builder{
		Table: table, Objects: objects, Cache: files, Dir: filepath.Join(set.Dir, "builds"),
		Dial: proxy.DialPublic, DialUnder: proxy.DialUnder, AWS: cloud,
	}
	if err := builder.Reset(); err != nil {
		return nil, err
	}
	cfg.Store, cfg.Queue, cfg.Cache, cfg.Builder = table, adapters.Queues, files, builder
	cfg.Disk, cfg.Network = localdisk.OS, vm.KernelNetwork(proxy)
	machine, err := host.New(ctx, cfg)
	if err != nil {
		return nil, err
	}
	// Neither is used before the host has its lease, which Run takes.
	builder.ShortOfDisk, files.Reserve = machine.Node.Volume.Short, machine.VMs.ReserveDownload
	return machine, nil
}

// readAgent reads the guestd of this release now, since an update may replace the file.
func readAgent() ([]byte, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find this program: %w", err)
	}
	return image.ReadAgent(filepath.Join(filepath.Dir(self), "guestd"))
}

func newHandler(ctx context.Context, adapters backend.Backend, machine *host.Host, identity *peer.Identity) http.Handler {
	set, table := machine.Node.Settings.Service, machine.Node.Store
	plane := control.New(set, adapters)
	data := dataplane.NewOnHost(dataplane.Config{Settings: set, Store: table, Control: plane}, machine, identity)
	go data.Run(ctx)
	return api.New(api.Config{Control: plane, Auth: auth.ForHost(table, set), Data: data, Ready: machine.Node.Leased})
}
