//go:build linux

package agent

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"sandbar/internal/guest"
)

func shell(id, script string) guest.ProcessSpec {
	return guest.ProcessSpec{ID: id, Argv: []string{"sh", "-c", script}}
}

type result struct {
	text [guest.PTY + 1]string
	gap  bool
	exit guest.Exit
}

func finish(t *testing.T, out *guest.Output) (r result) {
	t.Helper()
	var text [len(r.text)]strings.Builder
	for {
		chunk, err := out.Next()
		if errors.Is(err, io.EOF) {
			r.exit = out.Exit()
			return r
		}
		check(t, err)
		text[chunk.Stream].Write(chunk.Data)
		r.text[chunk.Stream], r.gap = text[chunk.Stream].String(), r.gap || chunk.Stream == guest.Gap
	}
}

func (f *fixture) run(t *testing.T, spec guest.ProcessSpec, cursor int64) result {
	t.Helper()
	out, err := f.Run(f.ctx, spec, cursor)
	check(t, err)
	return finish(t, out)
}

func (f *fixture) hasExited(t *testing.T, id string) bool {
	t.Helper()
	p, err := f.Get(f.ctx, id)
	check(t, err)
	return p.Exit != nil
}

func TestAllOutputPrecedesTheExit(t *testing.T) {
	f := newFixture(t)
	for id := range strings.SplitSeq("abcdefghij", "") {
		r := f.run(t, shell(id, "seq 1 100000; echo end >&2; exit 3"), guest.FromStart)
		if len(r.text[guest.Stdout]) != 588895 || r.text[guest.Stderr] != "end\n" || r.exit.Code != 3 || r.exit.Status != guest.StatusExited {
			t.Fatalf("%d bytes, stderr %q, %+v", len(r.text[guest.Stdout]), r.text[guest.Stderr], r.exit)
		}
	}
}

func TestLargeOutputResumesFromFarBehind(t *testing.T) {
	f, random := newFixture(t), rand.New(rand.NewPCG(1, 2))
	want := make([]byte, 50<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	check(t, os.WriteFile(filepath.Join(f.dir, "big"), want, 0o600))

	var cursor int64
	for ended := false; !ended; {
		out, err := f.Run(f.ctx, shell("big", "cat big"), cursor)
		check(t, err)
		// What is read past the cursor stands for bytes lost in buffers downstream.
		cursor += random.Int64N(8 << 20)
		for cut := cursor + random.Int64N(12<<20); out.Cursor() < cut; {
			chunk, err := out.Next()
			if ended = errors.Is(err, io.EOF); ended {
				break
			}
			check(t, err)
			if chunk.Stream != guest.Stdout || !bytes.HasSuffix(want[:chunk.Cursor], chunk.Data) {
				t.Fatalf("wrong chunk of stream %d at %d", chunk.Stream, chunk.Cursor)
			}
		}
		if ended && (out.Cursor() != int64(len(want)) || out.Exit().Truncated) {
			t.Errorf("ended at %d with %+v", out.Cursor(), out.Exit())
		}
		f.DropConnections()
	}
}

func TestDetachLetsTheProcessRunOn(t *testing.T) {
	f, spec := newFixture(t), shell("p", "head -c 30000000 /dev/zero; echo end")
	out, err := f.Run(f.ctx, spec, guest.FromStart)
	check(t, err)
	check(t, out.Close())
	check(t, f.Detach(f.ctx, spec.ID))
	f.await(t, "the exit", func() bool { return f.hasExited(t, spec.ID) })
	if r := f.run(t, spec, guest.FromStart); !r.gap || !r.exit.Truncated || !strings.HasSuffix(r.text[guest.Stdout], "end\n") {
		t.Errorf("gap %v, %d bytes, %+v", r.gap, len(r.text[guest.Stdout]), r.exit)
	}
}

func TestAnIDRunsOnce(t *testing.T) {
	f, spec := newFixture(t), shell("once", "echo ran >>log; cat log")
	var starts sync.WaitGroup
	for range 8 {
		starts.Go(func() { expectError(t, second(f.Start(f.ctx, spec)), nil) })
	}
	starts.Wait()
	f.await(t, "the exit", func() bool { return f.hasExited(t, spec.ID) }) // until then a cursor may be beyond the output
	for cursor, want := range map[int64]string{guest.FromStart: "ran\n", 1: "an\n", 4: "", 99: "ran\n"} {
		if r := f.run(t, spec, cursor); r.text[guest.Stdout] != want || r.gap != (cursor == 99) || r.exit.Truncated {
			t.Errorf("from %d: %+v", cursor, r)
		}
	}

	f.server.Age(2 * time.Minute)
	if r := f.run(t, spec, guest.FromStart); !r.gap || !r.exit.Truncated || r.text[guest.Stdout] != "" {
		t.Errorf("after the output's retention: %+v", r)
	}
	f.server.Age(15 * time.Minute)
	expectError(t, second(f.Start(f.ctx, spec)), guest.ErrGone)
	expectError(t, second(f.Get(f.ctx, spec.ID)), guest.ErrGone)
	expectError(t, second(f.Get(f.ctx, "never")), guest.ErrNotFound)
}

func TestBackgroundChildOutlivesTheCommand(t *testing.T) {
	f := newFixture(t)
	script := "mkfifo go; (read _ <go; head -c 3000000 /dev/zero && touch survived) & echo own"
	if r := f.run(t, shell("parent", script), guest.FromStart); r.text[guest.Stdout] != "own\n" || r.exit.Code != 0 {
		t.Errorf("%+v", r)
	}
	check(t, os.WriteFile(filepath.Join(f.dir, "go"), []byte("\n"), 0))
	f.await(t, "the child", func() bool { return second(os.Stat(filepath.Join(f.dir, "survived"))) == nil })
}

func TestInputAndSeveralReaders(t *testing.T) {
	f := newFixture(t)
	early, err := f.Run(f.ctx, guest.ProcessSpec{ID: "cat", Argv: []string{"cat"}, Stdin: true, Tag: "t"}, guest.FromStart)
	check(t, err)
	once := guest.WithOnce(f.ctx, guest.Once{Key: "1"})
	check(t, errors.Join(f.Input(once, "cat", []byte("a")), f.Input(once, "cat", []byte("a"))))
	check(t, second(early.Next()))
	late, err := f.Output(f.ctx, "cat", guest.FromNow)
	check(t, err)
	if list, err := f.List(f.ctx); err != nil || len(list) != 1 || list[0].Tag != "t" || list[0].PID != late.Process.PID {
		t.Errorf("List = %+v, %v", list, err)
	}
	expectError(t, f.Resize(f.ctx, "cat", guest.PTYSize{Cols: 1, Rows: 1}), guest.ErrNoPTY)
	check(t, errors.Join(f.Input(f.ctx, "cat", []byte("b")), f.CloseStdin(f.ctx, "cat")))
	for _, out := range []*guest.Output{early, late} {
		if r := finish(t, out); r.text[guest.Stdout] != "b" {
			t.Errorf("%+v", r)
		}
	}
	expectError(t, f.Input(f.ctx, "cat", []byte("c")), guest.ErrExited)
}

func TestCancellationNamesItsCause(t *testing.T) {
	f, paused := newFixture(t), errors.New("paused")
	ctx, cancel := context.WithCancelCause(f.ctx)
	out, err := f.Run(ctx, shell("p", "exec sleep 60"), guest.FromStart)
	check(t, err)
	cancel(paused)
	_, err = out.Next()
	expectError(t, err, paused)
	expectError(t, err, context.Canceled)
	expectError(t, f.Input(f.ctx, "p", nil), guest.ErrNoStdin)
	check(t, f.Signal(f.ctx, "p", 15))
	if r := f.run(t, guest.ProcessSpec{ID: "p"}, guest.FromStart); r.exit.Code != 143 || r.exit.Signal != 15 {
		t.Errorf("%+v", r.exit)
	}
}

func TestFailedStartsLeaveNoRecord(t *testing.T) {
	f := newFixture(t)
	check(t, os.WriteFile(filepath.Join(f.dir, "plain"), nil, 0o600))
	for _, tt := range []struct {
		spec guest.ProcessSpec
		want error
	}{
		{guest.ProcessSpec{}, guest.ErrInvalid},
		{guest.ProcessSpec{Argv: []string{"no-such-program"}}, guest.ErrNotFound},
		{guest.ProcessSpec{Argv: []string{"./missing"}}, guest.ErrNotFound},
		{guest.ProcessSpec{Argv: []string{"./plain"}}, guest.ErrPermission},
		{guest.ProcessSpec{Argv: []string{"plain"}, Env: map[string]string{"PATH": "."}}, guest.ErrPermission},
		{guest.ProcessSpec{Argv: []string{"true"}, Cwd: "/no/such"}, guest.ErrBadCwd},
		{guest.ProcessSpec{Argv: []string{"true"}, User: "no-such-user"}, guest.ErrUnknownUser},
		{guest.ProcessSpec{Argv: []string{"true", "\x00"}}, guest.ErrInvalid},
	} {
		tt.spec.ID = "p"
		expectError(t, second(f.Start(f.ctx, tt.spec)), tt.want)
	}
	expectError(t, second(f.Get(f.ctx, "p")), guest.ErrNotFound)
}
