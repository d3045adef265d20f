package collect

import (
	"context"
	"fmt"

	"sandbar/internal/snapshot"
)

// listObjects notes all of the owner's objects or, unless the pass is full, those that are new.
func (s *step) listObjects(ctx context.Context) error {
	stretches := []snapshot.Stretch{{Prefix: s.owner + "/"}}
	if !s.Full {
		stretches = snapshot.WrittenSince(s.owner, s.Since)
	}
	stretch, most := stretches[s.Stretch], s.Limits.Memory/4
	after := stretch.After
	if s.Cursor != betweenStretches {
		after = max(after, s.Cursor)
	}
	var listed []snapshot.Object
	if err := s.objects.Walk(ctx, stretch.Prefix, after, func(o snapshot.Object) bool {
		listed = append(listed, o)
		return len(listed) < most
	}); err != nil {
		return err
	}
	switch {
	case len(listed) == most:
		s.Cursor = listed[most-1].Name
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

// betweenStretches is the Cursor of a listing that has not begun its Stretch.
const betweenStretches = "/"

func (s *step) noteObject(o snapshot.Object) error {
	written := o.WrittenBy().UnixNano()
	switch _, kind := snapshot.KindOf(o.Name); kind {
	case snapshot.KindManifest, snapshot.KindBlob, snapshot.KindPack:
		s.ledger.add(entry{Key: o.Name, At: written, Listed: true, Size: o.Size})
	case snapshot.KindStart:
		s.ledger.add(entry{Key: o.Manifest(), At: written, StartSize: o.Size})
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
