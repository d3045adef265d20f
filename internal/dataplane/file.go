package dataplane

import (
	"context"
	"errors"
	"io"

	"sandbar/internal/guest"
)

var errFileChanged = errors.New("the file changed while it was being read")

// File is a guest's file as an io.ReadSeekCloser, for http.ServeContent.
type File struct {
	Info guest.FileInfo

	open func(offset int64) (*guest.File, error)
	// stream is at streamAt, and Read goes on from offset.
	stream           *guest.File
	offset, streamAt int64
}

// OpenFile starts reading path. A Read after a Seek fails if the file has been changed since.
func OpenFile(ctx context.Context, client *guest.Client, as guest.As, path string) (*File, error) {
	open := func(offset int64) (*guest.File, error) { return client.ReadFile(ctx, as, path, offset, -1) }
	stream, err := open(0)
	if err != nil {
		return nil, err
	}
	return &File{Info: stream.Info, open: open, stream: stream}, nil
}

func (f *File) Read(p []byte) (int, error) {
	if f.offset != f.streamAt {
		moved, err := f.open(f.offset)
		if err != nil {
			return 0, err
		}
		// One that only grew, as a log does, still has the bytes that were promised.
		if moved.Info.Size <= f.Info.Size && !moved.Info.ModTime.Equal(f.Info.ModTime) {
			_ = moved.Close()
			return 0, errFileChanged
		}
		_ = f.stream.Close()
		f.stream, f.streamAt = moved, f.offset
	}
	n, err := f.stream.Read(p)
	f.offset += int64(n)
	f.streamAt = f.offset
	return n, err
}

// Seek makes no call on the guest.
func (f *File) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += f.offset
	case io.SeekEnd:
		offset += f.Info.Size
	}
	f.offset = offset
	return offset, nil
}

// Close ends the read.
func (f *File) Close() error { return f.stream.Close() }
