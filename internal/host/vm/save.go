package vm

import (
	"cmp"
	"context"
	"path/filepath"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/vmm"
)

// SaveOptions describe a snapshot that is to be taken.
type SaveOptions struct {
	Owner string
	// Parent is the manifest whose blocks need no upload, if any.
	Parent string
	// NewerDisk is set if the disk alone has been saved since Parent.
	NewerDisk string
	// DiskOnly leaves out the memory. The VM may then be dead.
	DiskOnly bool
	// EndsVM says that the guest will not run again after the save, which so frees space.
	EndsVM bool
}

// Save is a snapshot in the making. Its steps are Capture, Upload and Close. Before
// Capture the caller has the guest flush; after it the caller may let the guest run.
type Save struct {
	vm      *VM
	options SaveOptions
	request snapshot.SaveRequest
	flushed bool
	// stamp is the disk's as it was cloned; see diskStamp.
	stamp int64
	// finish is set from when the memory has been captured until its files are made.
	finish  vmm.Finish
	release func()
}

// BeginSave waits for the save's turn, and until the host's volume has room for its
// files. That can take minutes, so it comes before the guest is flushed or paused.
func (v *VM) BeginSave(ctx context.Context, options SaveOptions) (*Save, error) {
	v.CancelDiskSave()
	disk, dir := v.manager.Disk, v.path("snapshot")
	// A crash may have left the files of an earlier save.
	if err := disk.RemoveAll(dir); err != nil {
		return nil, err
	}
	if err := disk.MkdirAll(dir); err != nil {
		return nil, err
	}
	release, err := v.admitSave(ctx, options)
	if err != nil {
		return nil, err
	}
	request := snapshot.SaveRequest{
		Owner: options.Owner, Parent: options.Parent, DiskParent: options.NewerDisk, Disk: filepath.Join(dir, "writable"), Blobs: v.Image.Blobs(),
		Touched: v.likelyTouched(options.DiskOnly),
	}
	if options.DiskOnly {
		request.Parent, request.DiskParent = cmp.Or(options.NewerDisk, options.Parent), ""
	}
	endAwaited := v.manager.beginAwaited()
	return &Save{vm: v, options: options, request: request, release: func() { endAwaited(); release() }}, nil
}

// Capture pauses the guest for the VMM's snapshot and a clone of the disk, and for nothing
// else. flushed says whether the guest has just written out its page cache.
func (s *Save) Capture(ctx context.Context, flushed bool) error {
	v := s.vm
	if s.flushed = flushed; v.Alive() || !s.options.DiskOnly {
		if v.Running() && !s.options.EndsVM {
			v.frozenAt = time.Now()
		}
		if err := v.Pause(ctx); err != nil {
			return err
		}
	}
	if s.options.DiskOnly {
		return Failed("copy the disk", s.cloneDisk())
	}
	// The VMM reports changes since its last capture. They are of use only if that one was saved as the parent.
	s.request.Tracked = v.baseline == s.options.Parent && v.baseline != ""
	v.baseline = ""
	err := v.callMonitor(ctx, func(ctx context.Context) (err error) {
		s.finish, err = v.monitor.Snapshot(ctx, filepath.Dir(s.request.Disk))
		return err
	})
	if err == nil {
		// Clone before resuming: the saved memory holds the guest's page cache,
		// which matches the disk only as it is now.
		err = s.cloneDisk()
	}
	return Failed("take the snapshot", err)
}

func (s *Save) cloneDisk() (err error) {
	if s.request.DiskOverlay, err = s.vm.diskOverlay(); err != nil {
		return err
	}
	defer func() { s.stamp = s.vm.diskStamp() }()
	return s.vm.manager.Disk.Clone(s.request.Disk, s.vm.diskFile())
}

var pauseBuckets = []float64{0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60}

func (v *VM) noteThaw() {
	if !v.frozenAt.IsZero() {
		metrics.GetOrCreatePrometheusHistogramExt("sandbar_checkpoint_pause_seconds", pauseBuckets).UpdateDuration(v.frozenAt)
		v.frozenAt = time.Time{}
	}
}

// finishMemory makes the files of the captured memory, if there is any.
func (s *Save) finishMemory(ctx context.Context) error {
	v, finish := s.vm, s.finish
	if s.finish = nil; finish == nil {
		return nil
	}
	capture, err := finish(ctx)
	s.request.State, s.request.Memory = capture.State, capture.Memory
	s.request.Tracked, s.request.Changed = s.request.Tracked && capture.Tracked, capture.Changed
	s.request.VMM = snapshot.VMM{Name: v.Compat.VMM, Version: v.Compat.Version, CPU: v.Compat.CPU}
	if capture.Overlay {
		s.request.MemoryOverlay = &snapshot.Overlay{Own: capture.Own, Under: v.under[snapshot.Memory]}
	}
	return err
}

// Upload puts what Capture took in S3. Its error may wrap ErrStorage.
func (s *Save) Upload(ctx context.Context) (*sandbox.Saved, error) {
	v, began := s.vm, time.Now().UTC()
	if err := s.finishMemory(ctx); err != nil {
		return nil, Failed("take the snapshot", err)
	}
	diskParent := cmp.Or(s.request.DiskParent, s.request.Parent)
	s.request.DiskChanged, s.request.DiskTracked = v.changedSinceDiskSave(diskParent, s.request.Disk, s.request.DiskOverlay)
	uploaded, err := v.manager.Cache.Save(ctx, s.request)
	if err != nil {
		return nil, Failed("save the snapshot", fromStorage(err))
	}
	saved := &sandbox.Saved{Manifest: uploaded.Ref, Shape: v.Shape, Bytes: uploaded.Size, At: began}
	v.saves.uploaded.manifest, v.saves.uploaded.stamp = saved.Manifest, s.stamp
	if !s.options.DiskOnly {
		saved.Memory, saved.Unflushed, saved.HonoursFlushes = new(v.Compat), !s.flushed, v.HonoursFlushes
		v.baseline = saved.Manifest
	}
	return saved, nil
}

// Close removes the snapshot's files, and gives back their space and the turn.
func (s *Save) Close() {
	abandoned, abandon := context.WithCancel(context.Background())
	abandon()
	_ = s.finishMemory(abandoned)                                 // it frees what a capture that was never uploaded has left
	_ = s.vm.manager.Disk.RemoveAll(filepath.Dir(s.request.Disk)) // the next save, or Destroy, tries again
	s.release()
}

// SaveFinal takes all the steps of a save that leaves the VM paused. A save with
// memory tries a flush first. For one of the disk alone, that is up to the caller.
func (v *VM) SaveFinal(ctx context.Context, options SaveOptions) (*sandbox.Saved, error) {
	options.EndsVM = true
	save, err := v.BeginSave(ctx, options)
	if err != nil {
		return nil, err
	}
	defer save.Close()
	if err := save.Capture(ctx, options.DiskOnly || v.TryFlush(ctx)); err != nil {
		return nil, err
	}
	return save.Upload(ctx)
}
