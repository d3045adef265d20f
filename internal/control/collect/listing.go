package collect

import (
	"context"
	"fmt"
	"math"
	"time"

	"sandbar/internal/snapshot"
)

// listObjects notes all of the owner's objects or, unless the pass is full, those that are new.
func (s *step) listObjects(ctx context.Context) error {
	stretches := s.stretches()
	stretch := stretches[s.Stretch]
	after := stretch.After
	if s.Cursor != betweenStretches {
		after = max(after, s.Cursor)
	}
	listed, more, err := s.listSome(ctx, stretch.Prefix, after)
	if err != nil {
		return err
	}
	switch {
	case more:
		s.Cursor = listed[len(listed)-1].Name
	case s.Stretch+1 < len(stretches):
		s.Stretch, s.Cursor = s.Stretch+1, betweenStretches
	default:
		s.Cursor = ""
	}
	// An upload's name can be used again, so one that has expired goes now and not at the next commit.
	var expired []string
	for _, o := range listed {
		if o.Expired() {
			expired = append(expired, o.Name)
		} else if err := s.noteObject(o); err != nil {
			return err
		}
	}
	return s.objects.Delete(ctx, expired)
}

// stretches are the parts of the bucket that the pass lists.
func (s *step) stretches() []snapshot.Stretch {
	if s.Full {
		return []snapshot.Stretch{{Prefix: s.owner + "/"}}
	}
	return snapshot.WrittenSince(s.owner, s.Since)
}

// listSome stops when the step's memory or time is used up, but not before it has a name to go on from.
// In a versioned bucket the next object can lie behind many pages of delete markers, so it does not wait for that.
func (s *step) listSome(ctx context.Context, prefix, after string) (listed []snapshot.Object, more bool, _ error) {
	walking, stop := context.WithCancel(ctx)
	defer stop()
	timeUp := time.AfterFunc(math.MaxInt64, stop)
	defer timeUp.Stop()
	err := s.objects.Walk(walking, prefix, after, func(o snapshot.Object) bool {
		if listed = append(listed, o); len(listed) == 1 {
			timeUp.Reset(time.Until(s.until))
		}
		more = len(listed) >= s.Limits.Memory/4 || !time.Now().Before(s.until)
		return !more
	})
	if err != nil && walking.Err() != nil && ctx.Err() == nil {
		return listed, true, nil
	}
	return listed, more, err
}

// betweenStretches is the Cursor of a listing that has not begun its Stretch.
const betweenStretches = "/"

func (s *step) noteObject(o snapshot.Object) error {
	written := o.WrittenBy().UnixNano()
	switch _, kind := snapshot.KindOf(o.Name); kind {
	case snapshot.KindManifest, snapshot.KindBlob, snapshot.KindPack:
		s.ledger.add(entry{Key: o.Name, At: written, Listed: true, Size: o.Size})
	case snapshot.KindStart:
		s.ledger.add(entry{Key: o.Manifest(), At: written, HasStart: true, StartSize: o.Size})
	case snapshot.KindClaim:
		blob, noted := o.Claim()
		if !noted && !s.Full {
			return fmt.Errorf("%w: an earlier release has claimed a blob", errStartOver)
		}
		// Its writer may store the blob again, in other packs.
		s.ledger.add(entry{Key: blob, At: written, Stale: true})
		if !o.WrittenBy().After(s.Cutoff) {
			s.Doomed = append(s.Doomed, o.Name)
		}
	case snapshot.KindUpload:
		s.UploadBytes += o.Size
	case snapshot.KindLedger:
		if o.Name == s.record.Uses {
			s.LostUses = false
		} else {
			s.litter = true
		}
	}
	return nil
}
