package snapshot_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"sandbar/internal/snapshot"
	st "sandbar/internal/snapshot/snapshottest"
)

func putBlob(t *testing.T, b *st.Bucket, owner string, content []byte) string {
	t.Helper()
	ref, err := b.Store.PutBlob(t.Context(), owner, st.File(t, content))
	st.Must(t, err)
	return ref
}

func checkBlob(t *testing.T, b *st.Bucket, ref string, want []byte) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "blob")
	manifest, err := b.Store.Manifest(t.Context(), ref)
	st.Must(t, err)
	st.Must(t, b.Store.Fetch(t.Context(), manifest, snapshot.Paths{snapshot.Content: path}))
	st.CheckFile(t, path, want)
}

func TestBlobIsUploadedOnce(t *testing.T) {
	t.Parallel()
	b := st.NewBucket(t)
	for size, packs := range map[int]int{0: 0, 1: 1, 9<<20 + 1: 3} {
		content := st.Random(1, size)
		digest := fmt.Sprintf("%x", sha256.Sum256(content))
		ref := putBlob(t, b, org, content)
		again, err := b.Store.PutBlobDigest(t.Context(), org, "never-read", digest)
		st.Must(t, err)
		if puts := b.Traffic().Puts; ref != org+"/blobs/"+digest || again != ref || puts != packs {
			t.Errorf("%d bytes became %s and %s in %d packs, want %d", size, ref, again, puts, packs)
		}
		checkBlob(t, b, ref, content)
	}
}

func TestWrongDigestIsRefused(t *testing.T) {
	t.Parallel()
	b := st.NewBucket(t)
	for _, digest := range []string{strings.Repeat("0", 64), "../x"} {
		if _, err := b.Store.PutBlobDigest(t.Context(), org, st.File(t, []byte("x")), digest); !errors.Is(err, snapshot.ErrInvalid) {
			t.Errorf("digest %s: %v", digest, err)
		}
	}
}

func TestPutMendsADamagedBlob(t *testing.T) {
	t.Parallel()
	b, content := st.NewBucket(t), st.Random(1, 3*block)
	ref := putBlob(t, b, org, content)
	for _, damage := range []func(pack string){
		func(string) { b.Write(ref, b.Read(ref)[:20]) },
		func(pack string) { b.Write(pack, b.Read(pack)[:20]) },
		func(pack string) { b.Write(pack, nil) },
	} {
		m, err := b.Store.Manifest(t.Context(), ref)
		st.Must(t, err)
		damage(m.Packs[0])
		checkBlob(t, b, putBlob(t, b, org, content), content)
	}
}

func TestRacingPutsAgree(t *testing.T) {
	t.Parallel()
	b, content := st.NewBucket(t), st.Random(1, 3*block)
	path := st.File(t, content)
	var wg sync.WaitGroup
	refs := make([]string, 4)
	errs := make([]error, len(refs))
	for i := range refs {
		wg.Go(func() { refs[i], errs[i] = b.Store.PutBlob(t.Context(), org, path) })
	}
	wg.Wait()
	st.Must(t, errors.Join(errs...))
	if collect(t, b, org, everything(), refs...); len(b.Objects()) != 2 {
		t.Errorf("kept %v, want a manifest and a pack", b.Objects())
	}
	checkBlob(t, b, refs[0], content)
}
