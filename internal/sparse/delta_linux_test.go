package sparse

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestBlockThatAFailedPassPunchedOutIsCopiedAgain(t *testing.T) {
	dir, content, all := t.TempDir(), bytes.Repeat([]byte{1}, deltaBlock), []Range{{0, deltaBlock}}
	d := newDelta(filepath.Join(dir, "copy"), filepath.Join(dir, "source"))
	writeAndCatchUp := func() {
		t.Helper()
		if err := errors.Join(os.WriteFile(d.source, content, 0o600), d.CatchUp(t.Context(), all)); err != nil {
			t.Fatal(err)
		}
	}
	writeAndCatchUp()
	if err := errors.Join(os.Truncate(d.source, 0), os.Truncate(d.source, deltaBlock)); err != nil {
		t.Fatal(err)
	}
	halfDone := errors.New("half done")
	d.punch = func(file *os.File, r Range) error { return errors.Join(punchHole(file, r), halfDone) }
	if err := d.CatchUp(t.Context(), all); !errors.Is(err, halfDone) {
		t.Fatalf("CatchUp = %v", err)
	}
	writeAndCatchUp()
	if copied, err := os.ReadFile(d.path); err != nil || !bytes.Equal(copied, content) {
		t.Errorf("the copy differs from the source (%v)", err)
	}
}
