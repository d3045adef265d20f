package firecracker

import (
	"errors"
	"os"
	"slices"
	"testing"

	"sandbar/internal/sparse"
)

func TestAnOverlayIsABaseOnlyUntilAnyReleaseTriesASnapshot(t *testing.T) {
	m, own := &machine{jail: jail{dir: t.TempDir()}}, []sparse.Range{{Offset: 4096, Length: 8192}}
	if !keepsExactHoles(m.jail.dir) {
		t.Skip("diffs need XFS or ext4")
	}
	if err := errors.Join(os.Mkdir(m.jail.own(rootLink), 0o700), m.jail.keepOverlay("", own)); err != nil {
		t.Fatal(err)
	}
	from, err := m.jail.takeBase()
	if err != nil || from == nil || !from.overlay || !slices.Equal(from.own, own) {
		t.Fatalf("the base is %+v, %v", from, err)
	}
	if again, err := m.jail.takeBase(); again != nil || err != nil {
		t.Errorf("after an attempt, the base is %+v, %v", again, err)
	}
	// An earlier release begins its snapshot with removeSaved, and leaves the overlay alone.
	if err := errors.Join(from.close(), m.removeSaved(), m.jail.keepOverlay("", own), m.removeSaved()); err != nil {
		t.Fatal(err)
	}
	if stale, err := m.jail.takeBase(); stale != nil || err != nil {
		t.Errorf("after an earlier release's attempt, the base is %+v, %v", stale, err)
	}
}
