package control

import (
	"context"

	"sandbar/internal/control/catalog"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// lookUpImage spells spec's image out in full, and sets Resolved. That has a release only if the image is ready to use.
func (s *Service) lookUpImage(ctx context.Context, org string, spec *Spec) (err error) {
	image := *spec.Image
	if image.Reference, err = catalog.FullImageReference(image.Reference); err != nil {
		return err
	}
	spec.Image, spec.Template = &image, image.Reference
	spec.Resolved, err = s.readForCreate(ctx, org, func(found *Resolved) error {
		if image.Refresh {
			return nil
		}
		// After any failure, startFromImage looks again.
		if converted, err := s.Catalog.Image(ctx, org, image.Reference); err == nil {
			found.release = converted.Release
		}
		return nil
	})
	return err
}

// startFromImage gives a new sandbox its image, or a conversion to wait for. The release's own
// shape is no default here, since it is only that of whichever sandbox asked first.
func (s *Service) startFromImage(ctx context.Context, tx *store.Tx, req Request, record *sandbox.Sandbox, spec Spec) error {
	record.Shape = record.Requested.Or(s.Settings.DefaultShape())
	if release := spec.Resolved.release; release != nil {
		record.Image = release.Image
		return nil
	}
	image, build, err := s.Catalog.Convert(ctx, tx, catalog.Request{Org: req.Org, ID: req.ID}, *spec.Image, record.Shape)
	if image != nil {
		record.Image = image.Release.Image
	} else {
		record.AwaitConversion(build)
	}
	return err
}

// takeImage is takeSource for a sandbox that waits for a conversion. Creates ring the dispatcher
// after their commit, so one that joins a conversion just as it ends comes here too.
func (s *Service) takeImage(ctx context.Context, tx *store.Tx, record *sandbox.Sandbox) (bool, error) {
	switch image, cause, err := s.Catalog.Converted(ctx, record.AwaitedConversion()); {
	case cause != nil:
		record.Fail(cause, tx.Now)
	case image != nil:
		record.EndWait(image.Release.Image, tx.Now)
	default:
		return false, err
	}
	return true, nil
}
