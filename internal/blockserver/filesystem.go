package blockserver

import (
	"context"
	"errors"
	"strconv"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"sandbar/internal/blockserver/overlay"
	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
)

// forever is how long the kernel may remember a name or a size. Neither ever changes.
const forever = 10 * 365 * 24 * time.Hour

// fileSystem is one flat directory that lists nothing. Only root can reach it, and a
// jail gets single files bound in, so it checks no user. A monitor is not trusted with more than its files' bounds.
//
// A file handle is the id of the process that opened the file. That needs no state, and
// it also says whose read it is when a thread of the kernel reads for a guest.
//
// The kernel's interrupts are ignored: any signal causes one, and a page fault that is answered with an error is fatal.
type fileSystem struct {
	fuse.RawFileSystem
	nodes   *nodes
	waits   *waits
	touches *touches
}

func newFileSystem(dirs Dirs, store *snapshot.Store) *fileSystem {
	f := &fileSystem{RawFileSystem: fuse.NewDefaultRawFileSystem(), waits: newWaits(), touches: newTouches()}
	f.nodes = newNodes(dirs, store, f.readEntry)
	return f
}

func (f *fileSystem) Lookup(_ <-chan struct{}, header *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	id, err := strconv.ParseUint(name, 16, 64)
	if err != nil || header.NodeId != fuse.FUSE_ROOT_ID || id <= fuse.FUSE_ROOT_ID {
		return fuse.ENOENT
	}
	defer f.nodes.retire(nodeID(id)) // the start may fail before anybody opens it
	out.NodeId = id
	out.SetEntryTimeout(forever)
	out.SetAttrTimeout(forever)
	return f.describe(nodeID(id), header.Pid, &out.Attr)
}

func (f *fileSystem) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	out.SetTimeout(forever)
	if in.NodeId == fuse.FUSE_ROOT_ID {
		out.Attr = fuse.Attr{Ino: in.NodeId, Mode: unix.S_IFDIR | 0o700, Nlink: 2}
		return fuse.OK
	}
	return f.describe(nodeID(in.NodeId), in.Pid, &out.Attr)
}

func (f *fileSystem) describe(id nodeID, thread uint32, out *fuse.Attr) fuse.Status {
	*out = fuse.Attr{Ino: uint64(id), Mode: unix.S_IFREG | 0o444, Nlink: 1, Blksize: snapshot.BlockSize}
	if id.isDisk() {
		out.Mode |= 0o222
	}
	n, done, err := f.nodes.use(id)
	if err != nil {
		return statusOf(err)
	}
	defer done()
	if n.disk != nil {
		out.Size = uint64(n.disk.Size())
		return fuse.OK
	}
	return statusOf(f.waits.outlast(withOpener(int(thread)), cache.ID(id), func(ctx context.Context) error {
		size, err := n.reader.Size(ctx)
		out.Size = uint64(size)
		return err
	}))
}

func (f *fileSystem) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.Fh = uint64(processOf(int(in.Pid)))
	switch {
	case nodeID(in.NodeId).isDisk():
		// The disk's own file is in the page cache already, and a write must have reached it when it returns.
		out.OpenFlags = fuse.FOPEN_DIRECT_IO | fuse.FOPEN_PARALLEL_DIRECT_WRITES | fuse.FOPEN_NOFLUSH
	case in.Flags&unix.O_ACCMODE != unix.O_RDONLY:
		return fuse.EROFS
	default:
		out.OpenFlags = fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH // clones share the pages
	}
	return fuse.OK
}

func (f *fileSystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	f.nodes.retire(nodeID(in.NodeId))
}

func (f *fileSystem) Read(_ <-chan struct{}, in *fuse.ReadIn, buffer []byte) (_ fuse.ReadResult, status fuse.Status) {
	buffer, offset := buffer[:in.Size], int64(in.Offset)
	if nodeID(in.NodeId).isDisk() {
		status = f.withDisk(in.NodeId, in.Fh, func(ctx context.Context, disk *overlay.Disk) error {
			offset = min(offset, disk.Size())
			buffer = buffer[:min(int64(len(buffer)), disk.Size()-offset)]
			return disk.ReadAt(ctx, buffer, offset)
		})
	} else { // the kernel knows where the file ends
		status = statusOf(f.readEntry(withOpener(int(in.Fh)), cache.ID(in.NodeId), buffer, offset))
	}
	if !status.Ok() {
		return nil, status // given a result, go-fuse would drop the error and send whatever the buffer holds
	}
	return fuse.ReadResultData(buffer), status
}

// readEntry fails only if the process that asks is ending. If the entry has been
// removed from the cache, it waits for hostd to put one back.
func (f *fileSystem) readEntry(ctx context.Context, entry cache.ID, into []byte, offset int64) error {
	f.touches.note(openerOf(ctx), entry, offset, len(into))
	return f.waits.outlast(ctx, entry, func(ctx context.Context) error {
		n, done, err := f.nodes.use(nodeID(entry))
		if err != nil {
			return err
		}
		defer done()
		return n.reader.ReadAt(ctx, into, offset)
	})
}

func (f *fileSystem) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	return uint32(len(data)), f.withDisk(in.NodeId, in.Fh, func(ctx context.Context, disk *overlay.Disk) error {
		return disk.WriteAt(ctx, data, int64(in.Offset))
	})
}

func (f *fileSystem) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	if in.Mode != unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE {
		return fuse.ENOTSUP
	}
	return f.withDisk(in.NodeId, in.Fh, func(ctx context.Context, disk *overlay.Disk) error {
		return disk.Discard(ctx, int64(in.Offset), int64(in.Length))
	})
}

func (f *fileSystem) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	if !nodeID(in.NodeId).isDisk() {
		return fuse.OK
	}
	return f.withDisk(in.NodeId, in.Fh, func(_ context.Context, disk *overlay.Disk) error { return disk.Sync() })
}

func (*fileSystem) OpenDir(<-chan struct{}, *fuse.OpenIn, *fuse.OpenOut) fuse.Status { return fuse.OK }

func (*fileSystem) ReadDir(<-chan struct{}, *fuse.ReadIn, *fuse.DirEntryList) fuse.Status {
	return fuse.OK
}

func (*fileSystem) ReadDirPlus(<-chan struct{}, *fuse.ReadIn, *fuse.DirEntryList) fuse.Status {
	return fuse.OK
}

func (*fileSystem) StatFs(<-chan struct{}, *fuse.InHeader, *fuse.StatfsOut) fuse.Status {
	return fuse.OK
}

func (f *fileSystem) withDisk(id, handle uint64, use func(context.Context, *overlay.Disk) error) fuse.Status {
	if !nodeID(id).isDisk() {
		return fuse.EROFS
	}
	n, done, err := f.nodes.use(nodeID(id))
	if err != nil {
		return statusOf(err)
	}
	defer done()
	return statusOf(use(withOpener(int(handle)), n.disk))
}

func statusOf(err error) fuse.Status {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fuse.Status(errno)
	}
	if err != nil {
		return fuse.EIO
	}
	return fuse.OK
}
