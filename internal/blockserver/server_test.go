package blockserver_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"sandbar/internal/blockserver"
	"sandbar/internal/blockserver/overlay"
	"sandbar/internal/shorttest"
	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
	st "sandbar/internal/snapshot/snapshottest"
)

const block = snapshot.BlockSize

// TestMain also plays the server, and a monitor that maps a file and prints its hash.
func TestMain(m *testing.M) {
	var err error
	switch args := slices.Concat(os.Args[1:], []string{""}); args[0] {
	case "serve":
		err = blockserver.Serve(blockserver.DirsUnder(args[1]), snapshot.New(st.Config(args[2]), args[3]))
	case "map":
		err = hashMapped(args[1])
	default:
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func hashMapped(path string) error {
	signal.Notify(make(chan os.Signal, 1), unix.SIGUSR2)
	fd, err := unix.Open(path, unix.O_RDONLY, 0)
	var stat unix.Stat_t
	if err := errors.Join(err, unix.Fstat(fd, &stat)); err != nil {
		return err
	}
	mapped, err := unix.Mmap(fd, 0, int(stat.Size), unix.PROT_READ, unix.MAP_PRIVATE)
	fmt.Printf("%x", sha256.Sum256(mapped))
	return err
}

// host is the part of hostd that uses the block server, with one blob of which it has nothing yet.
type host struct {
	*testing.T
	bucket     *st.Bucket
	dir        string
	cache      *cache.Cache
	supervisor *blockserver.Supervisor
	content    []byte
	file       cache.File
	user       *blockserver.User
	ended      chan error
}

func newHost(t *testing.T) *host {
	t.Parallel()
	shorttest.Skip(t, "root")
	h := &host{T: t, bucket: st.NewBucket(t), dir: t.TempDir(), content: st.Random(1, 48*block+5), ended: make(chan error, 2)}
	ref, err := h.bucket.Store.PutBlob(t.Context(), "org_1", st.File(t, h.content))
	st.Must(t, err)
	h.file = cache.Blob(ref)
	h.start()
	st.Must(t, h.use(""))
	t.Cleanup(func() {
		if h.user != nil {
			h.user.Close()
		}
		st.Must(t, h.supervisor.Close(context.Background()))
		if mounts, _ := os.ReadFile("/proc/self/mounts"); bytes.Contains(mounts, []byte(h.dir)) {
			t.Error("the mount outlasts its last user")
		}
	})
	return h
}

func (h *host) start() {
	dirs := blockserver.DirsUnder(h.dir)
	var err error
	h.cache, err = cache.Open(dirs.Cache, h.bucket.Store, 1<<30)
	st.Must(h, err)
	h.supervisor, err = blockserver.Supervise(h.Context(), blockserver.Config{
		Dirs: dirs, Cache: h.cache, Command: []string{os.Args[0], "serve", h.dir, h.bucket.URL, h.bucket.Name},
	})
	if errors.Is(err, blockserver.ErrUnsupported) {
		h.Skip(err)
	}
	st.Must(h, err)
}

func (h *host) use(mount string) error {
	defer h.supervisor.Recovered()
	_, err := h.cache.Load(h.Context(), "", cache.Want{File: h.file, OnDemand: true})
	st.Must(h, err)
	h.user, err = h.supervisor.Use(mount, []cache.File{h.file}, func(cause error) { h.ended <- cause })
	return err
}

// kill ends the keeper or the server, and waits for that.
func (h *host) kill(which string) {
	var record struct{ PID int }
	data, err := os.ReadFile(filepath.Join(h.dir, "blocks", which+".json"))
	st.Must(h, errors.Join(err, json.Unmarshal(data, &record)))
	st.Must(h, unix.Kill(record.PID, unix.SIGKILL))
	await(func() bool { return unix.Kill(record.PID, 0) != nil })
}

func await(done func() bool) {
	for !done() {
		time.Sleep(5 * time.Millisecond)
	}
}

// holdPacks keeps each download of a pack waiting, until resume.
func (h *host) holdPacks() (reached <-chan struct{}, resume func()) {
	arrived, gate := make(chan struct{}, 1000), make(chan struct{})
	h.bucket.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if st.Is(r, http.MethodGet, "packs") {
			arrived <- struct{}{}
			<-gate
		}
		next.ServeHTTP(w, r)
	})
	resume = sync.OnceFunc(func() { close(gate) })
	h.Cleanup(resume)
	return arrived, resume
}

// monitor is a process that maps the blob.
type monitor struct {
	*exec.Cmd
	output strings.Builder
}

func (h *host) startMonitor() *monitor {
	m := &monitor{Cmd: exec.CommandContext(h.Context(), os.Args[0], "map", h.user.Path(h.file))}
	m.Stdout, m.Stderr = &m.output, &m.output
	st.Must(h, m.Start())
	h.user.SetProcess(m.Process.Pid)
	return m
}

func (h *host) expectRightBytes(m *monitor) {
	h.Helper()
	if err := m.Wait(); err != nil || m.output.String() != fmt.Sprintf("%x", sha256.Sum256(h.content)) {
		h.Errorf("the monitor ended with %v: %.300s", err, &m.output)
	}
	if len(h.ended) > 0 {
		h.Errorf("its VM was ended for %v", <-h.ended)
	}
}

func TestClonesShareWhatWasRead(t *testing.T) {
	h := newHost(t)
	h.expectRightBytes(h.startMonitor())
	if touched := h.user.Touched(t.Context())[h.file.Ref]; len(touched) == 0 || len(touched) >= 48 {
		t.Errorf("of one long sequence, these blocks were recorded: %v", touched)
	}
	h.bucket.Traffic()
	if h.expectRightBytes(h.startMonitor()); h.bucket.Traffic().Gets > 0 || len(h.user.Touched(t.Context())) > 0 {
		t.Error("the second process was not served from the page cache")
	}
}

func TestAReadOutlastsAnyTwoOfTheThreeProcesses(t *testing.T) {
	h := newHost(t)
	reached, resume := h.holdPacks()
	m := h.startMonitor()
	<-reached
	h.kill("server")
	<-reached
	h.kill("keeper")
	h.kill("server")
	<-reached
	for _, victim := range []string{"server", "keeper"} {
		st.Must(t, h.supervisor.Close(t.Context()))
		h.kill(victim)
		h.start()
		st.Must(t, h.use(h.user.Mount))
		<-reached
	}
	resume()
	h.expectRightBytes(m)
}

func TestAnOutageOnlyMakesAReadWait(t *testing.T) {
	h := newHost(t)
	h.bucket.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	m := h.startMonitor()
	for began := time.Now().Add(time.Second); !h.user.Waiting() || h.user.WaitedAt().Before(began); time.Sleep(50 * time.Millisecond) {
		st.Must(t, m.Process.Signal(unix.SIGURG)) // as a monitor signals its processors
	}

	// Nor does it matter if somebody empties the cache meanwhile.
	st.Must(t, os.RemoveAll(filepath.Join(h.dir, "cache")))
	h.kill("server")
	h.bucket.Intercept(nil)
	h.expectRightBytes(m)
	await(func() bool { return !h.user.Waiting() })
}

func TestAMonitorThatIsKilledWhileItWaitsLeavesNoWrongPage(t *testing.T) {
	h := newHost(t)
	reached, resume := h.holdPacks()
	victim := h.startMonitor()
	<-reached
	st.Must(t, victim.Process.Kill())
	_ = victim.Wait()                  // it must be able to end
	time.Sleep(500 * time.Millisecond) // for the server to give up the reads that were made ahead for it
	resume()
	h.expectRightBytes(h.startMonitor())
}

func TestAFileIsServedOnAfterAnEarlierReleaseHasEmptiedTheCache(t *testing.T) {
	h := newHost(t)
	_, err := os.Stat(h.user.Path(h.file))
	st.Must(t, errors.Join(err, h.supervisor.Close(t.Context()), os.RemoveAll(filepath.Join(h.dir, "cache"))))
	h.expectRightBytes(h.startMonitor())
	h.start()
	st.Must(t, h.use(h.user.Mount))
}

func TestDamageEndsOnlyTheVMThatMeetsIt(t *testing.T) {
	h := newHost(t)
	manifest, err := h.bucket.Store.Manifest(t.Context(), h.file.Ref)
	st.Must(t, err)
	pack := h.bucket.Read(manifest.Packs[0])
	pack[len(pack)/2] ^= 1
	h.bucket.Write(manifest.Packs[0], pack)
	bystander, err := h.supervisor.Use("", []cache.File{h.file}, func(cause error) { t.Errorf("another VM was ended for %v", cause) })
	st.Must(t, err)
	defer bystander.Close()
	bystander.SetProcess(os.Getpid())

	m := h.startMonitor()
	if damage, ok := errors.AsType[*snapshot.DamageError](<-h.ended); !ok || damage.Object != manifest.Packs[0] {
		t.Errorf("the VM was ended for %v", damage)
	}
	st.Must(t, m.Process.Kill())
	if err := m.Wait(); m.output.Len() > 0 || !strings.Contains(fmt.Sprint(err), "killed") {
		t.Errorf("the monitor got past the block: %v, %.300s", err, &m.output)
	}
}

func TestALostMountEndsItsVMs(t *testing.T) {
	h := newHost(t)
	h.expectRightBytes(h.startMonitor())
	st.Must(t, unix.Unmount(h.user.Dir(), unix.MNT_DETACH))
	if cause := <-h.ended; !errors.Is(cause, blockserver.ErrLost) {
		t.Errorf("after an unmount, the VM was ended for %v", cause)
	}
	h.user.Close()
	await(func() bool { return h.use("") == nil })
	h.expectRightBytes(h.startMonitor())

	st.Must(t, h.supervisor.Close(t.Context()))
	h.kill("server")
	h.kill("keeper")
	h.start()
	if err := h.use(h.user.Mount); !errors.Is(err, blockserver.ErrLost) {
		t.Errorf("a VM whose mount nobody held was taken up with %v", err)
	}
}

func TestADiskKeepsItsWritesAcrossServers(t *testing.T) {
	h := newHost(t)
	st.Must(t, overlay.Create(h.dir+"/disk", int64(len(h.content))))
	path, err := h.user.ServeDisk(h.dir+"/disk", h.file)
	st.Must(t, err)
	disk, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	st.Must(t, err)
	defer unix.Close(disk)
	want := slices.Clone(h.content)
	write := func(seed byte, offset, length int) error {
		copy(want[offset:], st.Random(seed, length))
		_, err := unix.Pwrite(disk, want[offset:][:length], int64(offset))
		return err
	}
	st.Must(t, write(2, 100, 3*block))

	reached, resume := h.holdPacks()
	written := make(chan error)
	go func() { written <- write(3, 40*block+512, 512) }()
	<-reached
	h.kill("server")
	resume()
	clear(want[20*block-9:][:2*block])
	st.Must(t, errors.Join(<-written, unix.Fallocate(disk, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 20*block-9, 2*block), unix.Fsync(disk)))
	st.CheckFile(t, path, want)
	if own, err := overlay.Own(h.dir+"/disk", true); err != nil || len(own) != 3 {
		t.Errorf("the flush made %v durable, %v", own, err)
	}

	_, err = unix.Pwrite(disk, []byte{1}, int64(len(want)))
	_, openErr := unix.Open(h.user.Path(h.file), unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err == nil || openErr == nil || unix.Ftruncate(disk, 1<<30) == nil {
		t.Errorf("a monitor can lengthen its disk (%v), or write to a shared file (%v)", err, openErr)
	}
	st.CheckFile(t, h.user.Path(h.file), h.content)
}
