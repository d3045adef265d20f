package catalog

import (
	"context"
	"errors"
	"fmt"

	"sandbar/internal/control/placement"
	"sandbar/internal/queue"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// A conversion is a build with a line of its own. An organization may have any number in that
// line, which lies outside its ledger. Only the dispatcher and the reconciler give them turns.

// turnsAtOnce keeps one call of StartConversions well within a dispatcher's time.
const turnsAtOnce = 50

// ImageSpec is an OCI image that a new sandbox needs.
type ImageSpec struct {
	// Reference is what FullImageReference returned.
	Reference string
	Login     *sandbox.RegistryLogin
	// Refresh asks the registry again although the image has been converted.
	Refresh bool
}

// Convert returns either the image or, if that is not to be had yet, the id of the build to wait
// for. That is one which is under way, or one which it adds to tx. shape is the new sandbox's.
func (s *Service) Convert(ctx context.Context, tx *store.Tx, req Request, spec ImageSpec, shape sandbox.Shape) (_ *Image, build string, _ error) {
	template, login := sandbox.ImageTemplate(spec.Reference), ""
	if spec.Login != nil {
		login = sandbox.DerivedID(spec.Login.Username, spec.Login.AWSAccessKeyID)
	}
	if build, err := s.joinConversion(ctx, tx, store.ConversionKey(req.Org, template, login)); err != nil || build != "" {
		return nil, build, err
	}
	// This read follows that of the build, so one that has just succeeded is not repeated.
	if !spec.Refresh {
		if image, err := s.Image(ctx, req.Org, spec.Reference); sandbox.CodeOf(err) != sandbox.CodeNotFound {
			return image, "", err
		}
	}
	made := &sandbox.Build{
		ID: sandbox.NewID(sandbox.BuildPrefix), Org: req.Org, Template: template, Description: spec.Reference,
		Tags: []string{sandbox.DefaultTag}, Shape: shape, RequestID: req.ID, CreatedAt: tx.Now,
	}
	s.addBuild(tx, made)
	store.Conversions.Put(tx, &store.Conversion{Org: req.Org, Template: template, Login: login, Build: made.ID, At: tx.Now})
	return nil, made.ID, s.queueBuild(ctx, made, sandbox.Recipe{FromImage: spec.Reference, Login: spec.Login}, tx.Now)
}

// joinConversion returns "" if no build is under way.
func (s *Service) joinConversion(ctx context.Context, tx *store.Tx, key store.Key) (string, error) {
	latest, err := store.Conversions.Find(ctx, tx, key)
	if latest == nil {
		return "", err
	}
	build, err := store.Builds.Find(ctx, tx, store.BuildKey(latest.Build))
	if build == nil || build.Ended() {
		return "", err
	}
	if !build.AwaitsTurn() {
		return build.ID, nil
	}
	// A build that nobody waits for is dropped at its turn. Writing it makes that conflict with tx.
	awaited, err := s.isAwaited(ctx, build)
	if !awaited {
		store.Builds.Put(tx, build)
	}
	return build.ID, err
}

func (s *Service) isAwaited(ctx context.Context, build *sandbox.Build) (bool, error) {
	query := store.SandboxesAwaiting(build.ID)
	query.Limit = 1
	waiting, err := s.store.Links(ctx, query)
	return len(waiting) > 0, err
}

// Converted returns what a conversion has left for the sandboxes that wait: an image, or why there
// is none. Both are nil while it is under way.
func (s *Service) Converted(ctx context.Context, id string) (_ *Image, cause *sandbox.Error, _ error) {
	build, err := store.Builds.Find(ctx, s.store, store.BuildKey(id))
	switch {
	case err != nil || build != nil && !build.Ended():
		return nil, nil, err
	case build == nil:
		return nil, sandbox.Errorf(sandbox.CodeOperationFailed, "the build %s, which converted the image, has expired; create again", id), nil
	case build.Failure != nil:
		return nil, conversionFailure(build), nil
	}
	image, err := s.Image(ctx, build.Org, build.Description)
	if sandbox.CodeOf(err) == sandbox.CodeNotFound {
		return nil, sandbox.Errorf(sandbox.CodeOperationFailed, "the image %s was deleted just after its conversion; create again", build.Description), nil
	}
	return image, nil, err
}

func conversionFailure(build *sandbox.Build) *sandbox.Error {
	code := build.Failure.Code
	// Other codes, such as host_lost, would say that something happened to the sandbox's own VM.
	if code != sandbox.CodeForbidden && code != sandbox.CodeQuotaExceeded && code != sandbox.CodeCapacityUnavailable {
		code = sandbox.CodeOperationFailed
	}
	return sandbox.Errorf(code, "cannot convert the image %s (build %s): %s", build.Description, build.ID, build.Failure.Message).
		With("reason", "image_conversion_failed")
}

// Progress says in a few words how far a conversion has come. The build is nil if its record has expired.
func (s *Service) Progress(ctx context.Context, id string) (_ *sandbox.Build, progress string, _ error) {
	build, err := store.Builds.Find(ctx, s.store, store.BuildKey(id))
	switch {
	case build == nil:
		return nil, "", err
	case build.Failure != nil:
		return build, build.Failure.Message, nil
	case build.Ended():
		return build, "done", nil
	case build.AwaitsTurn():
		return build, "waiting for its turn", nil
	case build.State == sandbox.BuildQueued:
		return build, "waiting for a host", nil
	}
	progress = "a host has begun"
	pages, err := store.LogPages.List(ctx, s.store, store.LastLogPage(id))
	for _, page := range pages {
		progress = fmt.Sprintf("%.300s", page.Entries[len(page.Entries)-1].Message)
	}
	return build, progress, err
}

// StartConversions gives turns to an organization's conversions, oldest first, until one must wait.
func (s *Service) StartConversions(ctx context.Context, org string) error {
	line := store.QueuedConversionsOf(org)
	line.Limit = turnsAtOnce
	ids, err := s.store.Links(ctx, line)
	if err != nil {
		return err
	}
	for _, id := range ids {
		var build *sandbox.Build
		if err := s.store.Update(ctx, func(tx *store.Tx) (err error) {
			build, err = s.giveConversionTurn(ctx, tx, org, id)
			return err
		}); err != nil || build != nil && build.AwaitsTurn() {
			return err
		}
		if build != nil {
			s.ringBuild(ctx, build)
		}
	}
	if len(ids) == turnsAtOnce {
		// If that build was dropped, its doorbell brings us back for the rest. If it runs, its end does.
		s.placer.RingDispatcher(ctx, queue.Doorbell{Build: ids[len(ids)-1]}, 0)
	}
	return nil
}

// giveConversionTurn returns the build if it got its turn or must go on waiting, and nil otherwise.
func (s *Service) giveConversionTurn(ctx context.Context, tx *store.Tx, org, id string) (*sandbox.Build, error) {
	build, err := store.Builds.Find(ctx, tx, store.BuildKey(id))
	if err != nil {
		return nil, err
	}
	if build == nil || !build.AwaitsTurn() {
		tx.Unlink(store.Key{Partition: store.QueuedConversionsOf(org).Partition, Sort: id})
		return nil, nil
	}
	ledger, err := tx.BuildLedger(ctx, org)
	if err != nil {
		return nil, err
	}
	hosts, err := s.placer.Fleet.Hosts(ctx, placement.DispatchFleetAge)
	if err != nil || !ledger.MayConvert(build.Shape, hosts, tx.Now) {
		return build, err
	}
	awaited, err := s.isAwaited(ctx, build)
	if err != nil {
		return nil, err
	}
	if !awaited {
		build.Abort(sandbox.Errorf(sandbox.CodeOperationFailed, "every sandbox that waited for it was deleted before its turn"), tx.Now)
		store.Builds.Put(tx, build)
		return nil, nil
	}
	return build, s.takeTurn(ctx, tx, build)
}

// endConversion rings for the sandboxes that waited for a conversion, and clears up after it.
func (s *Service) endConversion(ctx context.Context, build *sandbox.Build) error {
	waiting, err := s.store.Links(ctx, store.SandboxesAwaiting(build.ID))
	s.placer.RingForSandboxes(ctx, waiting)
	return errors.Join(err, s.dropSuperseded(ctx, build))
}
