package fstree

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
)

// maxWindow bounds the memory that a stream can make its decoder take.
const maxWindow = 128 << 20

// maxProbeBytes is far more than the start of an archive takes in any compression.
const maxProbeBytes = 8 << 20

// decompress knows gzip, zstd, xz and bzip2 by their first bytes, and passes anything else on.
func decompress(from io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(from, 256<<10)
	var magic [10]byte
	first, _ := buffered.Peek(len(magic)) // an error comes again at the first read
	copy(magic[:], first)
	// zstd:chunked and parallel compressors put frames of their own data first.
	skippableFrame := le.Uint32(magic[:])&^0xf == 0x184d2a50
	switch {
	case bytes.HasPrefix(first, []byte{0x1f, 0x8b}):
		return gzip.NewReader(buffered)
	case bytes.HasPrefix(first, []byte{0x28, 0xb5, 0x2f, 0xfd}) || skippableFrame:
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	case bytes.HasPrefix(first, []byte("\xfd7zXZ\x00")):
		// This decoder has one dictionary for the whole stream. ulikunitz/xz makes one for
		// each block and keeps a record of each, so tiny blocks would fill the host's memory.
		decoder, err := xz.NewReader(buffered, maxWindow)
		return io.NopCloser(decoder), err
	case string(magic[:3]) == "BZh" && string(magic[4:]) == "1AY&SY":
		return io.NopCloser(bzip2.NewReader(buffered)), nil
	}
	return io.NopCloser(buffered), nil
}

// IsArchive says whether a file begins as a tar does, compressed or not. As in Docker, its name plays no part.
func (n *Node) IsArchive() bool {
	content, err := n.Open()
	if err != nil {
		return false
	}
	plain, err := decompress(io.LimitReader(content, maxProbeBytes))
	if err != nil {
		return false
	}
	defer plain.Close()
	_, err = tar.NewReader(plain).Next()
	return err == nil
}
