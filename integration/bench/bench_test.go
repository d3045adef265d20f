//go:build slow

// Package bench measures a local stack beside the bare VMM. `make bench` runs it.
package bench

import (
	"flag"
	"fmt"
	"testing"

	"sandbar/client"
	"sandbar/integration/harness"
	"sandbar/internal/bench"
)

var (
	options bench.Options
	hosts   = flag.Int("hosts", 2, "the stack's hosts")
	profile = flag.Bool("profile", false, "say under each row who used the processor")
)

func TestMain(m *testing.M) {
	options.Bind(flag.CommandLine)
	options.BindLab(flag.CommandLine)
	harness.Main(m)
}

func BenchmarkRows(b *testing.B) {
	stack := harness.Start(b, harness.Options{Hosts: *hosts, NoFaults: true, Env: []string{
		// Idle guests use little of what they reserve.
		"SANDBAR_HOST_VCPU=256", "SANDBAR_HOST_MEMORY_MIB=262144",
		"SANDBAR_QUEUE_POLL=20s", "SANDBAR_RING_AGAIN=30s", // as deployed
	}})
	connect := func(key string) *client.Client {
		c, err := client.New(client.Config{URL: stack.URL, DataURL: stack.DataURL, APIKey: key})
		if err != nil {
			b.Fatal(err)
		}
		return c
	}
	lab := newLab(b, stack)
	cfg := bench.Config{Options: options, Client: connect(stack.Key), Admin: connect(stack.Admin.Key), Lab: lab}
	if *profile {
		cfg.Profile = lab.cpuTimes
	}
	fmt.Println(bench.Header)
	if err := bench.Run(b.Context(), cfg, func(result bench.Result) { fmt.Println(result) }); err != nil {
		b.Fatal(err)
	}
}
