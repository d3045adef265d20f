//go:build linux

package agent

import (
	"context"
	"errors"
	"testing"
	"time"

	"sandbar/internal/guest"
)

func (m *idleMachine) Sync() { time.Sleep(time.Millisecond) }

func (m *idleMachine) Freeze() error {
	m.frozen.Store(true)
	return nil
}

func (m *idleMachine) Thaw() error {
	if !m.frozen.Swap(false) {
		return guest.ErrInvalid
	}
	return nil
}

func TestFreezeEndsWhateverTheHostDoes(t *testing.T) {
	for name, tt := range map[string]struct {
		limit     time.Duration
		meanwhile func(f *fixture, hangUp func())
		held      bool
	}{
		"it thaws":           {time.Hour, nil, true},
		"it hangs up":        {time.Hour, func(_ *fixture, hangUp func()) { hangUp() }, false},
		"it hangs":           {200 * time.Millisecond, func(*fixture, func()) {}, false},
		"a program thaws it": {time.Hour, func(f *fixture, _ func()) { _ = f.machine.Thaw() }, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			ctx, hangUp := context.WithCancel(t.Context())
			defer hangUp()
			thaw, _, err := f.FreezeDisk(ctx, guest.Freeze{FlushWithin: time.Hour, Limit: tt.limit})
			if err != nil || tt.held && !f.machine.frozen.Load() {
				t.Fatalf("the disk is not frozen: %v", err)
			}
			if tt.meanwhile != nil {
				for tt.meanwhile(f, hangUp); f.machine.frozen.Load(); {
					time.Sleep(time.Millisecond)
				}
			}
			if err := thaw(); (err == nil) != tt.held || f.machine.frozen.Load() {
				t.Errorf("thaw = %v, and frozen is %t", err, f.machine.frozen.Load())
			}
			if _, err := f.Ping(t.Context()); err != nil {
				t.Errorf("the next call: %v", err)
			}
		})
	}
}

func TestGuestThatFlushesSlowlyIsNotFrozen(t *testing.T) {
	f := newFixture(t)
	if _, since, err := f.FreezeDisk(t.Context(), guest.Freeze{Limit: time.Hour}); !since.IsZero() || !errors.Is(err, guest.ErrExhausted) || f.machine.frozen.Load() {
		t.Errorf("FreezeDisk = %v, and frozen is %t", err, f.machine.frozen.Load())
	}
}
