package snapshot

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
)

// Parts are all that a manifest can have.
var Parts = []Part{State, Memory, Disk, Content}

// Decode parses and checks the manifest stored as ref. Its error is a
// DamageError or wraps ErrNewerVersion.
func Decode(ref string, data []byte) (*Manifest, error) {
	return decode(ref, bytes.NewReader(data), int64(len(data)), Parts)
}

// decode is Decode for a stream of size bytes, of which it keeps only the header and the
// blocks of these parts. Its error wraps errInterrupted if the stream breaks off.
func decode(ref string, stream io.Reader, size int64, parts []Part) (*Manifest, error) {
	if size < preambleSize+sha256.Size {
		return nil, corrupt(ref, "its %d bytes are not a manifest", size)
	}
	sum := sha256.New()
	body := &io.LimitedReader{R: bufio.NewReader(io.TeeReader(io.LimitReader(stream, size-sha256.Size), sum)), N: size - sha256.Size}
	var preamble [preambleSize]byte
	if err := readFull(body, preamble[:]); err != nil {
		return nil, err
	}
	if string(preamble[:4]) != magic {
		return nil, corrupt(ref, "its %d bytes are not a manifest", size)
	}
	m, malformed := parse(body, int64(binary.BigEndian.Uint32(preamble[8:])), parts)
	if errors.Is(malformed, errInterrupted) {
		return nil, malformed
	}

	// Every version ends in this checksum. It is judged first, so that damage is not
	// taken for novelty, and then the version, so that novelty is not taken for damage.
	var trailer hash
	if err := skip(body, body.N); err != nil {
		return nil, err
	}
	if err := readFull(stream, trailer[:]); err != nil {
		return nil, err
	}
	if hash(sum.Sum(nil)) != trailer {
		return nil, corrupt(ref, "its checksum does not match")
	}
	if version := binary.BigEndian.Uint32(preamble[4:]); version > formatVersion {
		return nil, fmt.Errorf("%s is %w (version %d, this release reads %d)", ref, ErrNewerVersion, version, formatVersion)
	}
	if malformed == nil {
		malformed = m.validate(ref)
	}
	if malformed != nil {
		return nil, corrupt(ref, "%v", malformed)
	}
	return m, nil
}

// parse believes no length that goes beyond what is left of body.
func parse(body *io.LimitedReader, headerSize int64, parts []Part) (*Manifest, error) {
	if headerSize > body.N {
		return nil, errors.New("its header is cut short")
	}
	m, header := new(Manifest), make([]byte, headerSize)
	if err := readFull(body, header); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(header, m); err != nil {
		return nil, err
	}
	for i := range m.Files {
		var err error
		switch f := &m.Files[i]; {
		case f.DataBlocks < 0 || int64(f.DataBlocks) > body.N/recordSize:
			err = fmt.Errorf("%s lacks some of its %d blocks", f.Part, f.DataBlocks)
		case slices.Contains(parts, f.Part):
			f.blocks, err = readBlocks(body, f.DataBlocks)
		default:
			err = skip(body, int64(f.DataBlocks)*recordSize)
		}
		if err != nil {
			return nil, err
		}
	}
	if body.N > 0 {
		return nil, fmt.Errorf("%d bytes follow its last block", body.N)
	}
	return m, nil
}

func readBlocks(body io.Reader, count int) ([]block, error) {
	blocks, record := make([]block, count), make([]byte, recordSize)
	word := func(n int) uint32 { return binary.BigEndian.Uint32(record[4*n:]) }
	for i := range blocks {
		if err := readFull(body, record); err != nil {
			return nil, err
		}
		blocks[i] = block{word(0), place{word(1), word(2), word(3)}, hash(record[16:])}
	}
	return blocks, nil
}

func skip(body io.Reader, length int64) error {
	if _, err := io.CopyN(io.Discard, body, length); err != nil {
		return fmt.Errorf("%w: %w", errInterrupted, err)
	}
	return nil
}
