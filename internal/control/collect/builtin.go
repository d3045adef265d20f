package collect

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/store"
)

// Any organization may use a built-in object, and none notes when it starts or stops.
// So each of their passes publishes what it found in use, and a built-in object goes only
// after it has been in none of those lists for long.
const (
	builtinEvery = 24 * time.Hour
	builtinKept  = 7 * 24 * time.Hour
)

// builtinPass is the part of a pass that only the built-in templates have.
type builtinPass struct {
	// Unused says since when every pass has found an object or a release unused. WasUnused is the last pass's.
	Unused, WasUnused map[string]time.Time
	// Images are those that a pool or an organization uses.
	Images map[string]bool
	// TenantsAt is a time since which every organization has had a full pass.
	TenantsAt time.Time
}

func (s *step) beginBuiltin(last *pass) {
	s.Cutoff = s.Began.Add(-max(builtinKept, s.settings.CollectGrace))
	s.Builtin = builtinPass{Unused: map[string]time.Time{}, Images: map[string]bool{}, TenantsAt: s.Began}
	if last != nil {
		s.Builtin.WasUnused = last.Builtin.Unused
	}
}

// waitedFor takes something that this pass has found unused, and says whether it may go now.
func (s *step) waitedFor(name string) bool {
	if s.owner != sandbox.BuiltinOrg {
		return true
	}
	since, known := s.Builtin.WasUnused[name]
	if !known {
		since = time.Now().Round(0)
	}
	// Whoever took it from a built-in record before that has recorded its pin within a grace.
	if since.Before(s.Cutoff) && since.Add(s.settings.CollectGrace).Before(s.Builtin.TenantsAt) {
		return true
	}
	s.Builtin.Unused[name] = since
	return false
}

// scheduleBuiltin makes the built-in templates' record, which no organization brings with it.
func (c *Collector) scheduleBuiltin(ctx context.Context) error {
	if c.builtinScheduled.Load() {
		return nil
	}
	err := c.store.Update(ctx, func(tx *store.Tx) error {
		record, err := store.Collections.Find(ctx, tx, store.CollectionKey(sandbox.BuiltinOrg))
		if err == nil && record == nil {
			store.Collections.Put(tx, &store.Collection{Org: sandbox.BuiltinOrg, DueAt: tx.Now.Add(builtinEvery)})
		}
		return err
	})
	c.builtinScheduled.Store(err == nil)
	return err
}

// publishUses stores the list of the built-in objects and images that an organization uses, if that has changed.
func (s *step) publishUses(ctx context.Context) (name, sum string, err error) {
	if s.owner == sandbox.BuiltinOrg {
		return "", "", nil
	}
	var uses []string
	const prefix = sandbox.BuiltinOrg + "/"
	for from := prefix; from != "" && err == nil; {
		var unused []*entry
		unused, from, err = s.ledger.next(ctx, prefix, from, never, func(e *entry) bool {
			if e.spared(s.Cutoff) {
				uses = append(uses, e.Key)
			}
			return !e.spared(s.Cutoff)
		})
		for _, e := range unused {
			e.gone = true
		}
	}
	if s.ledger.recut(); err != nil || len(uses) == 0 {
		return "", "", err
	}
	if sum = fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(uses, "\n")))); sum == s.record.UsesSum && !s.LostUses {
		return s.record.Uses, sum, nil
	}
	name, err = writePart(ctx, s.objects, s.owner, uses)
	return name, sum, err
}

// readTenants counts what the organizations and the pools use of the built-in templates.
func (s *step) readTenants(ctx context.Context) error {
	if s.owner != sandbox.BuiltinOrg {
		return nil
	}
	q := s.from(store.AllOrgs)
	q.Limit = max(1, q.Limit/16) // each brings a list
	orgs, next, err := store.Orgs.Stride(ctx, s.store, q)
	if err != nil {
		return err
	}
	tenants, err := readAll(ctx, orgs, s.readTenant)
	if err != nil {
		return err
	}
	for _, each := range tenants {
		if each.fullAt.Before(s.Builtin.TenantsAt) {
			s.Builtin.TenantsAt = each.fullAt
		}
		for _, name := range each.uses {
			if _, kind := snapshot.KindOf(name); kind == kindImage {
				s.Builtin.Images[name] = true
			} else {
				s.ledger.add(entry{Key: name, Count: 1})
			}
		}
	}
	if s.Cursor = next; next != "" {
		return nil
	}
	pools, err := store.WarmPools.List(ctx, s.store, store.AllWarmPools)
	for _, pool := range pools {
		s.Builtin.Images[builtinImage(pool.Image)] = true
	}
	return err
}

type tenant struct {
	uses   []string
	fullAt time.Time
}

func (s *step) readTenant(ctx context.Context, org *sandbox.Org) (found tenant, _ error) {
	for attempt := 1; ; attempt++ {
		record, err := store.Collections.Find(ctx, s.store, store.CollectionKey(org.ID))
		if record == nil || record.FullAt.IsZero() {
			return tenant{fullAt: org.CreatedAt}, err // it had nothing then
		}
		if found.fullAt = record.FullAt; record.Uses != "" {
			err = readPart(ctx, s.objects, record.Uses, &found.uses)
		}
		if !errors.Is(err, errStartOver) {
			return found, err
		}
		// Its pass may just have replaced the list. If that is lost, nothing goes until it has made another.
		if attempt == 2 {
			return tenant{}, nil
		}
	}
}

// retireIfUnused removes a release that the hosts published, once nothing has tagged or used it for long.
func (s *step) retireIfUnused(ctx context.Context, template *sandbox.Template, release *sandbox.Release) error {
	tagged := func(template *sandbox.Template) bool {
		return slices.Contains(slices.Collect(maps.Values(template.Tags)), release.Image.Digest)
	}
	key := store.Releases.Key(release)
	if s.owner != sandbox.BuiltinOrg || release.Build != "" || tagged(template) || s.Builtin.Images[builtinImage(release.Image)] || !s.waitedFor(recordEntry(key)) {
		return nil
	}
	return s.store.Update(ctx, func(tx *store.Tx) error {
		template, err := store.Templates.Find(ctx, tx, store.TemplateKey(s.owner, release.Template))
		if template == nil || tagged(template) {
			return err
		}
		found, err := store.Releases.Find(ctx, tx, key)
		if found != nil {
			template.UpdatedAt = tx.Now // so that this conflicts with a tag that is being set
			store.Templates.Put(tx, template)
			store.Releases.Delete(tx, key)
		}
		return err
	})
}
