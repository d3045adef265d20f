package snapshot_test

import (
	"os"
	"path/filepath"
	"testing"

	"sandbar/internal/snapshot"
	st "sandbar/internal/snapshot/snapshottest"
)

func BenchmarkStore(b *testing.B) {
	const size = 64 << 20
	store, disk := st.NewBucket(b).Store, st.File(b, st.Random(1, size))
	parent, err := store.Save(b.Context(), snapshot.SaveRequest{Owner: org, Disk: disk})
	st.Must(b, err)
	save := func(parent string) error {
		_, err := store.Save(b.Context(), snapshot.SaveRequest{Owner: org, Parent: parent, Disk: disk})
		return err
	}
	fetch := func(reuse ...snapshot.Local) error {
		path := filepath.Join(filepath.Dir(disk), "fetched")
		defer os.Remove(path)
		return store.Fetch(b.Context(), parent.Manifest, snapshot.Paths{snapshot.Disk: path}, reuse...)
	}
	local := snapshot.Local{Manifest: parent.Manifest, Paths: snapshot.Paths{snapshot.Disk: disk}}
	for name, work := range map[string]func() error{
		"SaveNew":       func() error { return save("") },
		"SaveUnchanged": func() error { return save(parent.Ref) },
		"FetchCold":     func() error { return fetch() },
		"FetchReused":   func() error { return fetch(local) },
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(size)
			b.ReportAllocs()
			for b.Loop() {
				st.Must(b, work())
			}
		})
	}
}
