//go:build slow

package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sys/unix"

	"sandbar/client/wire"
	"sandbar/integration/harness"
	"sandbar/internal/awstest/faults"
	"sandbar/internal/bench"
	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
)

const (
	s3BytesPerSecond = 200e6
	// settleTime outlasts the control plane's cache of the list of hosts.
	settleTime = 2 * time.Second
	// plainPartSize is what AWS's own transfer clients ask for at once.
	plainPartSize = 8 << 20
)

// oneHost implements bench.Host with the stack's first host. It lasts from row to row.
type oneHost struct {
	*lab
	host harness.Host
	// onKeptCache says that the host's cache is the kept one, which otherwise lies beside it.
	onKeptCache bool
	large       *bench.LargeTemplate
}

func (l *lab) OneHost() (bench.Host, error) {
	if l.first == nil {
		l.first = &oneHost{lab: l, host: l.stack.Host(0)}
	}
	return l.first, l.first.tellOthers("cordon")
}

func (h *oneHost) Close() error { return h.tellOthers("uncordon") }

func (h *oneHost) tellOthers(action string) error {
	for i := 1; i < h.stack.Hosts; i++ {
		var other struct{ ID string }
		if err := readJSON(filepath.Join(h.stack.Host(i).Dir, "host.json"), &other); err != nil {
			return err
		}
		h.stack.Admin.Do(h.t, http.MethodPost, wire.AdminRoot+"/nodes/"+other.ID+":"+action, nil).Expect(h.t, http.StatusOK)
	}
	time.Sleep(settleTime)
	return nil
}

// Restart moves the cache only as a whole, and only while no hostd runs, so it
// needs to know nothing of what is in it.
func (h *oneHost) Restart(want bench.Cache) error {
	next, err := h.prepareCache(want)
	if err != nil {
		return err
	}
	// A hostd that ends with no VM also ends its block server, so the kernel drops those pages too.
	harness.Eventually(h.t, "the host has no VM", func() bool { return len(h.host.VMDirs()) == 0 })
	ended := h.host.PID(h.t)
	if err := h.withoutHostd(ended, func() error { return h.swapCache(next) }); err != nil {
		return err
	}
	harness.Eventually(h.t, "hostd is restarted", func() bool { return h.host.PID(h.t) != ended })
	h.stack.AwaitReady(h.t)
	err = syncFileSystem(h.host.Dir)
	time.Sleep(settleTime)
	return err
}

// syncFileSystem keeps what the last sample wrote from being written out during the next.
func syncFileSystem(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(file.Fd())), file.Close())
}

// withoutHostd ends hostd and calls work. The stack is stopped meanwhile, or it would start the next hostd.
func (h *oneHost) withoutHostd(pid int, work func() error) (err error) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err
	}
	defer unix.Close(process)
	if err := syscall.Kill(h.stack.PID(), syscall.SIGSTOP); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, syscall.Kill(h.stack.PID(), syscall.SIGCONT)) }()
	h.host.Signal(h.t, syscall.SIGTERM)
	harness.Eventually(h.t, "hostd ends", func() bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(process), Events: unix.POLLIN}}, 0)
		return ready > 0
	})
	return work()
}

// prepareCache returns a directory beside the host's cache that can take its place.
func (h *oneHost) prepareCache(want bench.Cache) (string, error) {
	dir := filepath.Join(h.host.Dir, "next-cache")
	if want == bench.KeptCache {
		dir = h.keptDir()
	}
	if want == bench.LayersCache {
		return dir, h.cacheLayers(h.t.Context(), dir)
	}
	return dir, os.MkdirAll(dir, 0o700)
}

func (h *oneHost) keptDir() string { return filepath.Join(h.host.Dir, "kept-cache") }

func (h *oneHost) cacheLayers(ctx context.Context, dir string) error {
	release, err := h.measuredRelease(ctx)
	if err != nil {
		return err
	}
	files, err := cache.Open(dir, snapshot.New(h.stack.AWS(), h.stack.Name), math.MaxInt64)
	if err != nil {
		return err
	}
	for _, ref := range release.Image.Blobs() {
		blob, err := files.Whole(ctx, cache.Blob(ref))
		if err != nil {
			return err
		}
		blob.Release()
	}
	return nil
}

// swapCache makes next the host's cache. The kept one is put aside, and any other is removed.
func (h *oneHost) swapCache(next string) (err error) {
	inUse := filepath.Join(h.host.Dir, "cache")
	if h.onKeptCache {
		// Unlike os.Rename, this replaces the empty directory that prepareCache may have made.
		err = unix.Rename(inUse, h.keptDir())
	} else {
		err = os.RemoveAll(inUse)
	}
	if err != nil {
		return err
	}
	h.onKeptCache = next == h.keptDir()
	return os.Rename(next, inUse)
}

func (h *oneHost) HasPlainLayers(id string) (bool, error) {
	vm, err := h.find(id)
	onDemand := filepath.Join(h.host.Dir, "blocks") + "/"
	return !slices.ContainsFunc(vm.Spec.ReadOnly, func(path string) bool { return strings.HasPrefix(path, onDemand) }), err
}

func (h *oneHost) LimitS3() (undo func()) {
	calls := faults.Match{Service: faults.S3}
	removeDelay := h.stack.Faults.Add(faults.Rule{Match: calls, Fault: faults.Delay(delays[faults.S3])})
	removeLimit := h.stack.Faults.Add(faults.Rule{Match: calls, Fault: faults.Bandwidth(s3BytesPerSecond)})
	return func() {
		removeDelay()
		removeLimit()
	}
}

func (h *oneHost) ReadFromS3() (total int64) {
	for _, call := range h.stack.Faults.Calls(faults.Match{Service: faults.S3, Action: "GetObject"}) {
		total += call.ResponseBytes
	}
	return total
}

// PlainDownload reads one object many times, which costs the emulator as much as reading many.
func (h *oneHost) PlainDownload(ctx context.Context, size int64) (func(context.Context) error, error) {
	const key = "plain-download"
	var parts []objectRead
	for left := size; left > 0; left -= plainPartSize {
		parts = append(parts, objectRead{key, min(left, plainPartSize)})
	}
	_, err := h.bucket().PutObject(ctx, &s3.PutObjectInput{Bucket: &h.stack.Name, Key: new(key), Body: bytes.NewReader(make([]byte, plainPartSize))})
	return h.downloader(parts), err
}

var (
	metricsAddress = regexp.MustCompile(`"serving metrics","address":"([^"]+)"`)
	pauseMetric    = regexp.MustCompile(`(?m)^sandbar_checkpoint_pause_seconds_(count|sum)(?:\{.*\})? (\S+)$`)
)

func (h *oneHost) Pauses() (count int, total time.Duration, err error) {
	log, err := os.ReadFile(h.host.LogPath)
	if err != nil {
		return 0, 0, err
	}
	addresses := metricsAddress.FindAllSubmatch(log, -1)
	if len(addresses) == 0 {
		return 0, 0, fmt.Errorf("%s does not say where hostd serves its metrics", h.host.LogPath)
	}
	reply := h.stack.WithKey("").Get(h.t, fmt.Sprintf("http://%s/metrics", addresses[len(addresses)-1][1]))
	sums := map[string]float64{}
	for _, line := range pauseMetric.FindAllStringSubmatch(string(reply.Body), -1) {
		value, err := strconv.ParseFloat(line[2], 64)
		if err != nil {
			return 0, 0, err
		}
		sums[line[1]] += value
	}
	return int(sums["count"]), time.Duration(sums["sum"] * float64(time.Second)), nil
}
