package snapshot_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/buckettest"
	st "sandbar/internal/snapshot/snapshottest"
)

// stored is a blob, and a reader of it on a machine that has none of it.
type stored struct {
	*st.Bucket
	ref     string
	content []byte
	copies  snapshot.Copies
	reader  *snapshot.Reader
}

func storeForReading(t *testing.T, content []byte) *stored {
	s, dir := &stored{Bucket: st.NewBucket(t), content: content}, t.TempDir()
	var err error
	s.ref, err = s.Store.PutBlob(t.Context(), "org_1", st.File(t, content))
	st.Must(t, err)
	s.copies = snapshot.Copies{Manifest: dir + "/manifest", Data: dir + "/data"}
	s.reopen()
	s.Traffic()
	return s
}

func (s *stored) reopen() { s.reader = s.Store.Reader(s.ref, snapshot.Content, s.copies) }

func (s *stored) expect(t *testing.T, offset, length int) {
	t.Helper()
	got, want := bytes.Repeat([]byte{0xff}, length), make([]byte, length)
	copy(want, s.content[min(offset, len(s.content)):])
	if err := s.reader.ReadAt(t.Context(), got, int64(offset)); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the %d bytes at %d are wrong; the error is %v", length, offset, err)
	}
}

// marked returns so many distinct blocks, which take next to no space.
func marked(blocks int) []byte {
	content := make([]byte, blocks*snapshot.BlockSize)
	for i := range blocks {
		binary.BigEndian.PutUint32(content[i*snapshot.BlockSize:], uint32(i+1))
	}
	return content
}

func TestReadsOfAnyShapeAtOnce(t *testing.T) {
	t.Parallel()
	const block = snapshot.BlockSize
	twice := st.Random(2, 3*block)
	s := storeForReading(t, slices.Concat(make([]byte, 2*block), st.Random(1, 40*block), twice, make([]byte, 5*block), twice, st.Random(3, 777)))
	var readers sync.WaitGroup
	for seed := range uint64(4) {
		readers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 60 {
				s.expect(t, random.IntN(len(s.content)+block), random.IntN(4*block))
				if random.IntN(10) == 0 {
					_ = os.Remove(s.copies.Data) // as when the host is short of space
				}
			}
		})
	}
	readers.Wait()
}

func TestOnlyTheNeededPagesOfAManifestAreRead(t *testing.T) {
	t.Parallel()
	s := storeForReading(t, marked(7000))
	var reads atomic.Int32
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if st.Is(r, http.MethodGet, "blobs") && (reads.Add(1) > 2 || r.Header.Get("Range") == "") {
			t.Errorf("read %d of the manifest is for %q", reads.Load(), r.Header.Get("Range"))
		}
		next.ServeHTTP(w, r)
	})
	s.expect(t, 6900*snapshot.BlockSize, 10)
	s.expect(t, 5*snapshot.BlockSize, 10)

	// Another process finds both pages and both blocks here.
	s.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { t.Errorf("asked S3 for %s", r.URL) })
	s.reopen()
	s.expect(t, 6900*snapshot.BlockSize, 10)
	s.expect(t, 5*snapshot.BlockSize, 10)
	s.Intercept(nil)

	manifest := s.Read(s.ref)
	manifest[len(manifest)-sha256.Size-1200*48] ^= 1
	s.Write(s.ref, manifest)
	err := s.reader.ReadAt(t.Context(), make([]byte, 1), 5800*snapshot.BlockSize)
	if damage, ok := errors.AsType[*snapshot.DamageError](err); !ok || damage.Object != s.ref {
		t.Errorf("a block on a corrupt page read as %v", err)
	}
}

func TestEveryByteOfAHeaderIsChecked(t *testing.T) {
	t.Parallel()
	s := storeForReading(t, st.Random(1, 100))
	sound := s.Read(s.ref)
	for at := 0; at < 12+int(binary.BigEndian.Uint32(sound[8:])); at += 7 {
		manifest := slices.Clone(sound)
		manifest[at] ^= 1
		s.Write(s.ref, manifest)
		if _, err := s.Store.Index(t.Context(), s.ref); !errors.Is(err, snapshot.ErrCorrupt) {
			t.Errorf("with byte %d changed: %v", at, err)
		}
	}
}

func TestAManifestWithNoPagesIsReadOnDemand(t *testing.T) {
	t.Parallel()
	s := storeForReading(t, marked(1100))
	// Earlier releases wrote the same, but for these two members.
	paged := s.Read(s.ref)
	end := 12 + binary.BigEndian.Uint32(paged[8:])
	var members map[string]json.RawMessage
	st.Must(t, json.Unmarshal(paged[12:end], &members))
	delete(members, "paging")
	delete(members, "sum")
	header, err := json.Marshal(members)
	st.Must(t, err)
	unpaged := slices.Concat(binary.BigEndian.AppendUint32(paged[:8:8], uint32(len(header))), header, paged[end:len(paged)-sha256.Size])
	sum := sha256.Sum256(unpaged)
	s.Write(s.ref, append(unpaged, sum[:]...))

	s.expect(t, 1050*snapshot.BlockSize, 10)
	st.Must(t, os.Truncate(s.copies.Manifest, int64(end))) // its pages are not where S3 has them
	s.reopen()
	s.expect(t, 3*snapshot.BlockSize, 10)
}

func TestACorruptBlockIsNeverReturned(t *testing.T) {
	t.Parallel()
	const block = snapshot.BlockSize
	s := storeForReading(t, st.Random(1, 8*block))
	m, err := s.Store.Manifest(t.Context(), s.ref)
	st.Must(t, err)
	pack := s.Read(m.Packs[0])
	pack[2*block+block/2] ^= 1
	s.Write(m.Packs[0], pack)

	// Its neighbours are fetched with it, and do not suffer from it.
	s.expect(t, 5*block, block)
	s.expect(t, 0, 2*block)
	err = s.reader.ReadAt(t.Context(), make([]byte, 1), 2*block)
	if damage, ok := errors.AsType[*snapshot.DamageError](err); !ok || damage.Object != m.Packs[0] {
		t.Errorf("the corrupt block read as %v", err)
	}

	// Nor is this machine's copy trusted.
	st.Must(t, os.WriteFile(s.copies.Data, st.Random(9, 8*block), 0o600))
	s.expect(t, 5*block, block)
}

func TestAReadSurvivesAnOutage(t *testing.T) {
	t.Parallel()
	s := storeForReading(t, st.Random(1, 100))
	s.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	if err := s.reader.ReadAt(t.Context(), make([]byte, 1), 0); err == nil || errors.As(err, new(*snapshot.DamageError)) {
		t.Errorf("with S3 away: %v", err)
	}
	s.Intercept(nil)
	s.expect(t, 0, 100)
}

func TestABlobThatWasCollectedAndStoredAgain(t *testing.T) {
	t.Parallel()
	s := storeForReading(t, st.Random(1, 32*snapshot.BlockSize))
	s.expect(t, 0, 1)
	err := buckettest.Collect(t.Context(), s.Store, "org_1", nil, time.Now().Add(time.Hour))
	st.Must(t, err)
	_, err = s.Store.PutBlob(t.Context(), "org_1", st.File(t, s.content))
	st.Must(t, err)
	s.expect(t, 30*snapshot.BlockSize, 1)
}

func TestSequencesAreFetchedAheadAndScatteredReadsAreNot(t *testing.T) {
	t.Parallel()
	const block, blocks = snapshot.BlockSize, 640
	s := storeForReading(t, st.Random(1, blocks*block))
	for _, index := range []int{600, 30, 300, 100} {
		s.expect(t, index*block, 4096)
	}
	if moved := s.Traffic(); moved.Gets > 4 || moved.GetBytes > 4*9*block {
		t.Errorf("four scattered reads moved %+v", moved)
	}
	// As a guest's reads of 4 MiB arrive: four threads each take a quarter, in pieces of 128 KiB.
	for start := 0; start < blocks; start += 64 {
		for piece := range 32 {
			s.expect(t, (start+(3-piece%4)*16+piece/4*2)*block, 2*block)
		}
	}
	// Miss by miss it would take one request for every 8 blocks. Runs of 16 lie in their packs in any order, and so may each take one.
	if moved := s.Traffic(); moved.Gets > blocks/10 || moved.GetBytes > 11*blocks*block/10 {
		t.Errorf("reading %d blocks in sequence moved %+v", blocks, moved)
	}
}
