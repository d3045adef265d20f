package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"sandbar/internal/control/catalog"
	"sandbar/internal/control/orgs"
	"sandbar/internal/control/placement"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// Spec is a sandbox that a caller wants.
type Spec struct {
	// Template is a reference such as "base" or "base:v2". Give it, or Snapshot, an id, or Image.
	Template, Snapshot string
	// Image's Reference may have any spelling.
	Image *catalog.ImageSpec
	// DiscardMemory boots from Snapshot's disk alone, which may then have another shape.
	DiscardMemory bool
	// Resolved is optional: what ResolveForCreate has just made of Template.
	Resolved *Resolved

	Name     string
	Env      map[string]string
	Metadata sandbox.Metadata
	// Shape's zero fields come from the template, then from the settings.
	Shape   sandbox.Shape
	Network orgs.NetworkSpec
	// Idle is the template's if nil, or else the default.
	Idle        *sandbox.IdlePolicy
	Deadline    *sandbox.Deadline
	MaxLifetime time.Duration
	DiskSaves   sandbox.DiskSaves
	// Traffic is nil for a sandbox whose ports admit only API keys and links.
	Traffic *sandbox.TrafficPolicy
}

func (s *Service) checkSpec(spec Spec) error {
	var source error
	switch {
	case spec.Image != nil && spec.Template+spec.Snapshot != "":
		source = sandbox.Invalid("image", "cannot be given together with a template or a snapshot_id")
	case spec.Snapshot != "" && spec.Template != "":
		source = sandbox.Invalid("snapshot_id", "cannot be given together with a template")
	case spec.Snapshot != "":
		source = sandbox.CheckID("snapshot_id", sandbox.SnapshotPrefix, spec.Snapshot)
	case spec.DiscardMemory:
		source = sandbox.Invalid("discard_memory", "needs a snapshot_id")
	case spec.Image == nil:
		source = catalog.CheckReference(spec.Template)
	}
	return cmp.Or(source, sandbox.CheckName("name", spec.Name), sandbox.CheckEnv("env", spec.Env),
		spec.Metadata.Check(), s.Settings.CheckShape(spec.Shape))
}

// Create accepts a new sandbox. A template or tag that does not exist is not an
// error here: the operation has already failed with it, and no sandbox is left.
func (s *Service) Create(ctx context.Context, req Request, spec Spec) (Accepted, error) {
	if err := s.checkSpec(spec); err != nil {
		return Accepted{}, err
	}
	// A failure is judged within the change, since a repeat must be replayed all the same.
	var resolveErr error
	if spec.Image != nil {
		if err := s.lookUpImage(ctx, req.Org, &spec); err != nil {
			return Accepted{}, err
		}
	} else if spec.Snapshot == "" && spec.Resolved == nil {
		spec.Resolved, resolveErr = s.ResolveForCreate(ctx, req.Org, spec.Template)
	}
	if spec.Resolved != nil {
		req.org = spec.Resolved.org
	} else {
		req.org, _ = store.Orgs.Find(ctx, s.Store, store.OrgKey(req.Org)) // if this fails, accept reads it again
	}
	return s.accept(ctx, req, func(tx *store.Tx) (Accepted, *sandbox.Sandbox, error) {
		record := &sandbox.Sandbox{
			ID: sandbox.NewID(sandbox.SandboxPrefix), Org: req.Org, State: sandbox.Creating, CreatedAt: tx.Now,
			Name: spec.Name, Env: spec.Env, Metadata: spec.Metadata, Template: spec.Template, Requested: spec.Shape, DiskSaves: spec.DiskSaves,
			Timers: sandbox.Timers{Deadline: spec.Deadline, MaxLifetime: spec.MaxLifetime}, TokenSeed: rand.Text(), Traffic: spec.Traffic,
		}
		accepted, err := enqueue(req, record, sandbox.Operation{Action: sandbox.Create}, tx.Now)
		if err != nil {
			return accepted, nil, err
		}
		var template *sandbox.Template
		switch err = resolveErr; {
		case spec.Snapshot != "":
			template, err = s.startFromSnapshot(ctx, tx, record, spec)
		case spec.Image != nil:
			template, err = &sandbox.Template{}, s.startFromImage(ctx, tx, req, record, spec)
		case err == nil:
			release := spec.Resolved.release
			template, record.Image, record.Shape = spec.Resolved.template, release.Image, record.Requested.Or(release.Shape).Or(s.Settings.DefaultShape())
			err = s.Settings.CheckShape(record.Shape) // the ceiling may have been higher when the template was built
		case catalog.Unresolved(err):
			cause, _ := errors.AsType[*sandbox.Error](err)
			record.Fail(cause, tx.Now)
			record.State, record.Env = sandbox.Deleted, nil
			return accepted, record, nil
		}
		if err != nil {
			return accepted, nil, err
		}
		record.Idle = cmp.Or(spec.Idle, template.Idle, sandbox.DefaultIdlePolicy())
		record.Network, err = s.Orgs.Network(ctx, req.Org, spec.Network, template.Network)
		if record.Network != nil && req.org != nil {
			record.Head().Cap = &sandbox.EgressCap{Policy: req.org.EgressCap}
		}
		return accepted, record, err
	})
}

// Resolved is what a create needs to know of its template and organization.
type Resolved struct {
	template *sandbox.Template
	release  *sandbox.Release
	org      *sandbox.Org
}

// ResolveForCreate is Resolve, with a create's other reads made at the same time.
// If one of those fails, the create makes it again.
func (s *Service) ResolveForCreate(ctx context.Context, org, reference string) (*Resolved, error) {
	return s.readForCreate(ctx, org, func(found *Resolved) (err error) {
		found.template, found.release, err = s.Catalog.Resolve(ctx, org, reference)
		return err
	})
}

func (s *Service) readForCreate(ctx context.Context, org string, resolve func(*Resolved) error) (*Resolved, error) {
	var found Resolved
	var reading sync.WaitGroup
	// Half the age, so that the list is still good when it is used.
	reading.Go(func() { _, _ = s.placer.Fleet.Some(ctx, placement.AcceptFleetAge/2) })
	reading.Go(func() { found.org, _ = store.Orgs.Find(ctx, s.Store, store.OrgKey(org)) })
	err := resolve(&found)
	if reading.Wait(); err != nil {
		return nil, err
	}
	return &found, nil
}

func (s *Service) startFromSnapshot(ctx context.Context, tx *store.Tx, record *sandbox.Sandbox, spec Spec) (*sandbox.Template, error) {
	source, err := holdSnapshot(ctx, tx, record.Org, spec.Snapshot)
	if err != nil {
		return nil, err
	}
	saved := source.Saved
	if spec.DiscardMemory {
		saved = saved.WithoutMemory()
	}
	record.Shape = record.Requested.Or(saved.Shape)
	switch {
	case record.Shape.DiskMiB < saved.DiskMiB():
		return nil, sandbox.Invalid("resources.disk_mib", "the snapshot's disk is %d MiB, and cannot shrink", saved.DiskMiB())
	case record.Shape != saved.Shape && !saved.DiskOnly():
		return nil, sandbox.Invalid("resources", "the snapshot's memory needs %s; for another size, boot from its disk with discard_memory",
			saved.Shape.Describe())
	}
	record.Template, record.Image, record.Saved = source.Template, source.Image, saved.Resized(record.Shape)
	return s.Catalog.DefaultsOf(ctx, record)
}
