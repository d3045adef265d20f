package blockserver

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/rpc"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"sandbar/internal/snapshot"
)

const (
	maxRequestBytes = 1 << 20
	// maxBackground bounds the kernel's reads ahead, for all guests together. At the
	// default of 12, a few that wait for S3 would hold up all the others.
	maxBackground = 4096
)

// Serve is the whole of the server's process, which a Supervisor has started. It
// returns once the file system is unmounted.
func Serve(dirs Dirs, store *snapshot.Store) error {
	_ = os.WriteFile("/proc/self/comm", []byte("sandbar-blocks"), 0) // only for those who list processes
	signal.Ignore(syscall.SIGUSR1)                                   // it asks hostd to leave, and can reach hostd's whole service
	files := newFileSystem(dirs, store)
	server, err := takeOver(files)
	if err != nil {
		return fmt.Errorf("take over %s: %w", dirs.mount(), err)
	}
	calls := rpc.NewServer()
	if err := calls.RegisterName(controlName, &control{files}); err != nil {
		return err
	}
	go calls.ServeConn(os.NewFile(controlFD, "control"))
	server.Serve()
	return nil
}

// takeOver returns a server for a mount that another may have served before.
//
// go-fuse first waits for the kernel's greeting, which comes only once in a mount's life.
// So it is greeted over a socket, and then the real device takes that socket's number.
// If the kernel's own greeting is still to come, go-fuse answers that too.
func takeOver(files fuse.RawFileSystem) (*fuse.Server, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pair[0])
	const initOpcode = 26
	greeting := fuse.InitIn{InHeader: fuse.InHeader{Opcode: initOpcode, Unique: 2}, Major: 7, Minor: 40}
	greeting.Length = uint32(binary.Size(greeting))
	if err := send(pair[0], greeting); err != nil {
		return nil, err
	}
	server, err := fuse.NewServer(files, "/dev/fd/"+strconv.Itoa(pair[1]), &fuse.MountOptions{
		MaxWrite: maxRequestBytes, MaxBackground: maxBackground, DisableSplice: true, DisableXAttrs: true,
		// A file's content never changes behind the kernel's back, so it need not ask.
		ExplicitDataCacheControl: true,
		// The default answers EIO, which a guest would take for its disk's. After a crash it only waits.
		PanicHandler: func(cause any) fuse.Status { panic(cause) },
	})
	if err != nil {
		return nil, err
	}
	if err := unix.Dup3(deviceFD, pair[1], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	// Before the greeting has been answered, some kernels refuse this. Nothing can be outstanding then.
	resend := fuse.OutHeader{Length: uint32(binary.Size(fuse.OutHeader{})), Status: -fuse.NOTIFY_RESEND}
	if err := send(deviceFD, resend); err != nil && !errors.Is(err, unix.EINVAL) {
		return nil, fmt.Errorf("ask for the requests that were not answered: %w", err)
	}
	return server, nil
}

func send(fd int, message any) error {
	encoded, err := binary.Append(nil, binary.NativeEndian, message)
	if err == nil {
		_, err = unix.Write(fd, encoded)
	}
	return err
}
