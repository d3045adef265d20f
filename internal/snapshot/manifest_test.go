package snapshot_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"testing"

	"sandbar/internal/snapshot"
	st "sandbar/internal/snapshot/snapshottest"
)

// sample returns the ref and the bytes of a real manifest, without its checksum.
func sample(t testing.TB) (ref string, body []byte) {
	b := st.NewBucket(t)
	g := st.Guest{State: []byte("s"), Memory: st.Random(1, block+1), Disk: []byte("d")}
	saved, err := b.Store.Save(t.Context(), g.Request(t, org, ""))
	st.Must(t, err)
	data := b.Read(saved.Ref)
	return saved.Ref, data[:len(data)-sha256.Size]
}

func withChecksum(body []byte) []byte {
	sum := sha256.Sum256(body)
	return append(bytes.Clone(body), sum[:]...)
}

func TestDecodeRefuses(t *testing.T) {
	t.Parallel()
	ref, body := sample(t)
	for _, tt := range []struct {
		from, to string
		want     error
	}{
		{"SBMF\x00\x00\x00\x01", "SBMF\x00\x00\x00\x02", snapshot.ErrNewerVersion},
		{"org_1/packs", "org_2/packs", snapshot.ErrCorrupt},
		{`"disk"`, `"../x"`, snapshot.ErrCorrupt},
		{`"size":65537`, `"size":65536`, snapshot.ErrCorrupt},
		{`"data_blocks":2`, `"data_blocks":9`, snapshot.ErrCorrupt},
	} {
		data := withChecksum(bytes.Replace(body, []byte(tt.from), []byte(tt.to), 1))
		if _, err := snapshot.Decode(ref, data); !errors.Is(err, tt.want) {
			t.Errorf("%q for %q: %v, want %v", tt.to, tt.from, err, tt.want)
		}
	}
}

// The checksum is added afterwards, so that mutations reach the parser.
func FuzzDecode(f *testing.F) {
	ref, body := sample(f)
	f.Add(ref, body)
	f.Add(ref, body[:len(body)/2])
	f.Fuzz(func(t *testing.T, ref string, body []byte) {
		m, err := snapshot.Decode(ref, withChecksum(body))
		if err != nil {
			if !errors.Is(err, snapshot.ErrCorrupt) && !errors.Is(err, snapshot.ErrNewerVersion) {
				t.Fatalf("untyped error: %v", err)
			}
			return
		}
		data, err := m.Encode()
		st.Must(t, err)
		again, err := snapshot.Decode(ref, data)
		st.Must(t, err)
		twice, err := again.Encode()
		if err != nil || !bytes.Equal(twice, data) {
			t.Fatalf("a manifest changed on its way through Decode and Encode: %v", err)
		}
	})
}
