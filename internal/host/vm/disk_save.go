package vm

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
	"sandbar/internal/sparse"
	"sandbar/internal/syncutil"
)

// diskSaves is what a VM keeps from one background save of its disk to the next.
type diskSaves struct {
	// savedStamp is the disk's stamp when it last had nothing that S3 lacks.
	savedStamp atomic.Int64
	// uploaded is the latest snapshot of any kind. It counts as saved once the sandbox's record names it.
	uploaded struct {
		manifest string
		stamp    int64
	}
	pauses   pauseClock
	underWay *diskSave

	// The rest belongs to the save under way, and to the VM's owner while there is none.

	follower sparse.Follower
	// base is the manifest from which the follower counts changes.
	base string
	// flushing is set while the agent has not answered a request to flush.
	flushing chan error
	// paidUntil is how much of the VM's life has been used up to pay for holding it; see maxHeldShare.
	paidUntil time.Time
	// unheldAt is when copyUnheld may next freeze the guest.
	unheldAt time.Time
	// clockLag is how long saves have paused the guest since they last set its clock.
	clockLag time.Duration
}

// DiskSaveResult is how a background save ended.
type DiskSaveResult struct {
	// Saved is nil if the disk had not changed, or if the save failed.
	Saved *sandbox.Saved
	// Began is a time before which all that was written is covered. Unless Flushed
	// is set, that holds only for what had left the guest's page cache.
	Began   time.Time
	Flushed bool
	Took    time.Duration
	// Err is context.Canceled if the save gave way. RetryAt is set if it was only put off.
	Err     error
	RetryAt time.Time
}

// diskSave is one background save. It runs beside the VM's owner, in two stages: the
// capture, which needs the guest, and the upload, which does not.
type diskSave struct {
	*diskSaves
	vm *VM
	// life outlasts the save, for calls that must not be left half done.
	life     context.Context
	request  cache.RunningDisk
	interval time.Duration
	running  bool

	cancel, cancelCapture context.CancelFunc
	captured, done        chan struct{}
	// mayBePaused is read once captured is closed, and the fields below it once done is.
	mayBePaused bool
	stamp       int64
	result      DiskSaveResult
}

// stampGrain is longer than a tick of the clock that gives files their times.
const stampGrain = 20 * time.Millisecond

func (v *VM) diskModified() int64 { return v.manager.Disk.Stat(v.diskFile()).ModifiedNano }

// diskStamp returns a value that any later write to the disk changes. It is zero if the
// last write is so recent that the next could get the same time.
func (v *VM) diskStamp() int64 {
	if modified := v.diskModified(); time.Since(time.Unix(0, modified)) >= stampGrain {
		return modified
	}
	return 0
}

// DiskChanged says whether the disk may hold something that S3 lacks. It knows nothing
// of the guest's page cache, and asks the guest nothing. Any goroutine may call it.
func (v *VM) DiskChanged() bool { return v.diskModified() != v.saves.savedStamp.Load() }

// NoteNewestDisk takes in the manifest of the newest disk that the sandbox's record names.
func (v *VM) NoteNewestDisk(manifest string) {
	v.holdDiskParent(manifest)
	if uploaded := &v.saves.uploaded; manifest != "" && manifest == uploaded.manifest {
		uploaded.manifest = ""
		v.noteSaved(uploaded.stamp)
	}
}

func (v *VM) noteSaved(stamp int64) {
	v.saves.savedStamp.Store(stamp)
	_ = v.manager.Disk.WriteFile(v.path(savedFile), strconv.AppendInt(nil, stamp, 10)) // without it, the next process saves once more
}

// recallSaved takes up what an earlier process knew. Its copy of the disk is of no use to this one.
func (v *VM) recallSaved() {
	v.dropFollower()
	stamp := v.FirstStamp
	if text, err := v.manager.Disk.ReadFile(v.path(savedFile)); err == nil {
		stamp, _ = strconv.ParseInt(string(text), 10, 64) // zero is as good as changed
	}
	v.saves.savedStamp.Store(stamp)
}

// BeginDiskSave saves the disk in the background, if it has changed. ctx must last as long as the daemon.
// The VM's other methods end as much of the save as is in their way. No other may be under way.
func (v *VM) BeginDiskSave(ctx context.Context, options SaveOptions, interval time.Duration) {
	s := &diskSave{
		diskSaves: &v.saves, vm: v, life: ctx, interval: interval, running: v.power != paused,
		captured: make(chan struct{}), done: make(chan struct{}),
		request: cache.RunningDisk{Dir: v.path(followerDir), SaveRequest: snapshot.SaveRequest{
			Owner: options.Owner, Parent: cmp.Or(options.NewerDisk, options.Parent), Disk: filepath.Join(v.path(followerDir), "writable"), Blobs: v.Image.Blobs(),
		}},
	}
	// Collection spares what a save has uploaded only for so long.
	ctx, s.cancel = context.WithTimeout(ctx, v.manager.Node.Settings.TimeLimit(v.Shape))
	capturing, cancelCapture := context.WithCancel(ctx)
	v.saves.underWay, s.cancelCapture = s, cancelCapture
	go func(began time.Time) {
		defer close(s.done)
		defer s.cancel()
		s.result.Err = s.run(ctx, capturing)
		s.result.Took = time.Since(began)
	}(time.Now())
}

// DiskSaveDone is closed when the save under way has ended. It is nil if there is none.
func (v *VM) DiskSaveDone() <-chan struct{} {
	if v.saves.underWay == nil {
		return nil
	}
	return v.saves.underWay.done
}

// EndDiskSave must follow DiskSaveDone. Afterwards the guest may need Serve to run again.
func (v *VM) EndDiskSave() DiskSaveResult {
	s := v.saves.underWay
	v.reclaimGuest()
	v.saves.underWay = nil
	if saved := s.result.Saved; saved != nil {
		v.saves.uploaded.manifest, v.saves.uploaded.stamp = saved.Manifest, s.stamp
	} else if s.result.Err == nil && s.stamp != 0 {
		v.noteSaved(s.stamp)
	}
	return s.result
}

// CancelDiskSave returns once no background save is under way. v may be nil.
func (v *VM) CancelDiskSave() {
	if v != nil && v.saves.underWay != nil {
		v.saves.underWay.cancel()
		<-v.saves.underWay.done
		v.EndDiskSave()
	}
}

// StopDiskSaves is CancelDiskSave that also frees what is kept for the next save.
func (v *VM) StopDiskSaves() {
	if v.CancelDiskSave(); v.saves.follower != nil {
		v.dropFollower()
	}
}

func (v *VM) dropFollower() {
	v.saves.follower = nil
	_ = v.manager.Disk.RemoveAll(v.path(followerDir)) // the next save, or Destroy, tries again
}

// reclaimGuest ends the capture of a background save, and lets its upload go on.
// It says whether the save may have left the guest paused.
func (v *VM) reclaimGuest() (mayBePaused bool) {
	s := v.saves.underWay
	if s == nil {
		return false
	}
	s.cancelCapture()
	<-s.captured
	if mayBePaused, s.mayBePaused = s.mayBePaused, false; mayBePaused {
		v.power = unknown
	}
	return mayBePaused
}

func (s *diskSave) run(ctx, capturing context.Context) error {
	releaseSpace := func() {}
	changed, err := s.capture(capturing, &releaseSpace)
	close(s.captured)
	defer releaseSpace()
	if err != nil || !changed {
		return cmp.Or(capturing.Err(), err)
	}
	err = s.upload(ctx)
	if _, damaged := errors.AsType[*snapshot.DamageError](err); damaged {
		s.vm.dropFollower() // the next save does not depend on the last
	}
	return err
}

func (s *diskSave) upload(ctx context.Context) error {
	v, request := s.vm, s.request
	bytes := v.manager.Disk.Stat(request.Disk).Allocated
	if request.Touched = v.likelyTouched(true); s.base == request.Parent && s.base != "" {
		request.DiskTracked, request.DiskChanged, request.OnlyChanged = true, s.follower.Changed(), !s.follower.Whole()
		bytes = sparse.Total(request.DiskChanged)
	}
	s.giveWay(ctx)
	endTurn, err := v.manager.diskSaveTurns.take(ctx, bytes)
	if err != nil {
		return err
	}
	defer endTurn()
	uploaded, err := v.manager.Cache.SaveRunningDisk(ctx, request)
	if err != nil {
		return err
	}
	metrics.GetOrCreateCounter("sandbar_disk_save_uploaded_bytes_total").AddInt64(uploaded.Uploaded)
	s.result.Saved = &sandbox.Saved{Manifest: uploaded.Ref, Shape: v.Shape, Bytes: uploaded.Size, At: s.result.Began.UTC()}
	if s.base = uploaded.Ref; s.follower.Saved() != nil {
		s.follower = nil
	}
	return nil
}

// giveWay waits while the host starts or saves a VM for somebody. A busy host is always doing that, so it waits only briefly.
func (s *diskSave) giveWay(ctx context.Context) {
	const look = 100 * time.Millisecond
	for until := time.Now().Add(min(s.interval/20, 30*time.Second)); s.vm.manager.awaited.Load() > 0 && time.Now().Before(until); {
		if !syncutil.Sleep(ctx, look) {
			return
		}
	}
}

// changedSinceDiskSave tells a snapshot where its clone of the disk may differ from parent, if that was a background save.
func (v *VM) changedSinceDiskSave(parent, clone string, overlay *snapshot.Overlay) (changed []sparse.Range, known bool) {
	if v.saves.follower == nil || parent == "" || parent != v.saves.base {
		return nil, false
	}
	return v.saves.follower.ChangedIn(clone, ownOf(overlay))
}

// ownOf returns the ranges that a disk's file stands for. overlay is nil for a whole one.
func ownOf(overlay *snapshot.Overlay) []sparse.Range {
	if overlay == nil {
		return []sparse.Range{{Length: snapshot.MaxFileSize}}
	}
	return overlay.Own
}
