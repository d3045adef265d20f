//go:build slow

package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"sandbar/integration/harness"
	"sandbar/internal/awstest/emulator"
	"sandbar/internal/awstest/faults"
	"sandbar/internal/bench"
	"sandbar/internal/hostsetup"
	"sandbar/internal/network"
	"sandbar/internal/sandbox"
	"sandbar/internal/settings"
	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
	"sandbar/internal/vmm"
)

// lab implements bench.Lab for a stack on this machine.
type lab struct {
	t      testing.TB
	stack  *harness.Stack
	driver vmm.Driver
	cache  *cache.Cache
	dir    string
	// starts lets as many VMs start at once as is fastest.
	starts chan struct{}
	first  *oneHost
}

func newLab(t testing.TB, stack *harness.Stack) *lab {
	l := &lab{t: t, stack: stack, driver: newDriver(t), dir: t.TempDir(), starts: make(chan struct{}, 1024)}
	var err error
	l.cache, err = cache.Open(filepath.Join(l.dir, "cache"), snapshot.New(stack.AWS(), stack.Name), 0)
	if err != nil {
		t.Fatal(err)
	}
	info := l.driver.Info()
	if info.Emulated || os.Getenv("SANDBAR_TEST_SLOWDOWN") != "" {
		l.starts = make(chan struct{}, runtime.NumCPU())
	}
	fmt.Printf("%s %s, %d cores, %d hosts\n", info.Name, info.Version, runtime.NumCPU(), stack.Hosts)
	return l
}

// newDriver returns the driver that a local stack's hosts would choose.
func newDriver(t testing.TB) vmm.Driver {
	driver, err := hostsetup.Driver(settings.Host{
		VMM: cmp.Or(os.Getenv("SANDBAR_VMM"), "auto"), AllowEmulation: true, FirecrackerDir: os.Getenv("SANDBAR_FIRECRACKER_DIR"),
	})
	if err != nil {
		t.Fatal(err)
	}
	return driver
}

// hostedVM is what the lab reads of a host's state file.
type hostedVM struct {
	Sandbox, Parent string
	Image           sandbox.Image
	Spec            vmm.Spec
}

func (l *lab) find(id string) (hostedVM, error) {
	paths, err := filepath.Glob(filepath.Join(l.stack.Dir, "hosts", "*", "vms", "*", "state.json"))
	for _, path := range paths {
		var vm hostedVM
		if readJSON(path, &vm) == nil && vm.Sandbox == id {
			return vm, nil
		}
	}
	return hostedVM{}, errors.Join(fmt.Errorf("no host has a VM of %s", id), err)
}

func readJSON(path string, into any) error {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(encoded, into)
}

func (l *lab) Agent(id string) (bench.Guest, error) {
	vm, err := l.find(id)
	if err != nil {
		return nil, err
	}
	namespace, err := network.Open(vm.Spec.NetNS)
	if err != nil {
		return nil, err
	}
	return newAgent(namespace), nil
}

func (l *lab) Origin(ctx context.Context, id string) (bench.Snapshot, error) {
	vm, err := l.find(id)
	if err != nil {
		return nil, err
	}
	part := func(part snapshot.Part) cache.Want { return cache.Want{File: cache.File{Ref: vm.Parent, Part: part}} }
	wants := []cache.Want{part(snapshot.State), part(snapshot.Memory), part(snapshot.Disk)}
	for _, layer := range vm.Image.Blobs()[2:] {
		wants = append(wants, cache.Want{File: cache.Blob(layer)})
	}
	files, err := l.cache.Load(ctx, "", wants...)
	if err != nil {
		return nil, err
	}
	// The host's own layers may come from its block server, which a bare VM must not depend on.
	vm.Spec.ReadOnly, vm.Spec.Served = nil, ""
	for _, layer := range files[3:] {
		vm.Spec.ReadOnly = append(vm.Spec.ReadOnly, layer.Path)
	}
	return &bareSnapshot{
		lab: l, like: vm, image: vmm.Image{State: files[0].Path, Memory: files[1].Path}, disk: files[2].Path,
		close: func() error {
			for _, file := range files {
				file.Release()
			}
			return nil
		},
	}, nil
}

func (l *lab) hostCalls(action string, from, to time.Time) []faults.Call {
	return slices.DeleteFunc(l.stack.Faults.Calls(faults.Match{Service: faults.S3, Action: action, Component: "hostd-*"}),
		func(call faults.Call) bool { return call.Start.Before(from) || call.Start.After(to) })
}

// downloadsAtOnce is a host's own number.
const downloadsAtOnce = 16

func (l *lab) DownloadAgain(from, to time.Time) (func(context.Context) error, error) {
	var reads []objectRead
	for _, call := range l.hostCalls("GetObject", from, to) {
		if _, key, _ := strings.Cut(call.Resource, "/"); call.ResponseBytes > 0 && call.Status < http.StatusMultipleChoices {
			reads = append(reads, objectRead{key, call.ResponseBytes})
		}
	}
	if len(reads) == 0 {
		return nil, errors.New("the host downloaded nothing, so it was not cold")
	}
	return l.downloader(reads), nil
}

// bucket leads through the fault proxy, as the hosts' way to S3 does.
func (l *lab) bucket() *s3.Client {
	return s3.NewFromConfig(emulator.Config(l.stack.Faults.URL, "bare"), func(o *s3.Options) {
		o.UsePathStyle, o.HTTPClient = true, keptAlive
	})
}

// objectRead is the start of an object in the stack's bucket.
type objectRead struct {
	key  string
	size int64
}

// downloader returns a function that makes the reads, and drops what they return.
func (l *lab) downloader(reads []objectRead) func(context.Context) error {
	bucket := l.bucket()
	return func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(downloadsAtOnce)
		for _, read := range reads {
			group.Go(func() error {
				object, err := bucket.GetObject(ctx, &s3.GetObjectInput{Bucket: &l.stack.Name, Key: &read.key, Range: new(fmt.Sprint("bytes=0-", read.size-1))})
				if err != nil {
					return err
				}
				defer object.Body.Close()
				_, err = io.Copy(io.Discard, object.Body)
				return err
			})
		}
		return group.Wait()
	}
}

var keptAlive = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: downloadsAtOnce}}

func (l *lab) SnapshotsSaved(after time.Time) int {
	return len(slices.DeleteFunc(l.hostCalls("PutObject", after, time.Now()), func(call faults.Call) bool {
		return !strings.Contains(call.Resource, "/"+string(snapshot.KindManifest)+"/")
	}))
}

var delays = map[string]time.Duration{faults.DynamoDB: 5 * time.Millisecond, faults.SQS: 20 * time.Millisecond, faults.S3: 30 * time.Millisecond}

func (l *lab) DelayAWS() (undo func()) {
	var removals []func()
	for service, delay := range delays {
		removals = append(removals, l.stack.Faults.Add(faults.Rule{Match: faults.Match{Service: service}, Fault: faults.Delay(delay)}))
	}
	return func() {
		for _, remove := range removals {
			remove()
		}
	}
}
