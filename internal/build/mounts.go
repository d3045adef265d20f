package build

import (
	"cmp"
	"context"
	"path"
	"strconv"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"sandbar/internal/build/dockerfile"
	"sandbar/internal/build/fstree"
	"sandbar/internal/guest"
	"sandbar/internal/sandbox"
)

const (
	// mountsDir has a numbered directory for each mount of a step, which holds its content under mountContent.
	mountsDir    = guest.BuildScratch + "/mounts"
	mountContent = "content"
	// maxCacheMountBytes bounds what is kept of a cache mount, which travels to and from S3 with each step.
	maxCacheMountBytes = 4 << 30
)

// mount is a planned --mount. Its exported fields are its part of the cache key.
type mount struct {
	Options instructions.Mount
	Target  string
	// Content is the fingerprint of a bind mount's files.
	Content []byte

	// files holds what a bind mount has, or what a cache starts with.
	files  *fstree.Node
	secret *guest.SecretFile
	// cacheKey names a cache in the organization's build cache.
	cacheKey string
}

func valueOr[T any](given *T, usual T) T {
	if given == nil {
		return usual
	}
	return *given
}

func (p planner) planMount(ctx context.Context, step sandbox.Step, spec string, into *running) error {
	seen := p.variables()
	options, err := dockerfile.ParseMount(spec, func(field string) (string, error) { return expand(step.Expand, field, seen) })
	if err != nil {
		return failf("%.500v", err)
	}
	m := mount{Options: *options, Target: p.abs(options.Target)}
	switch options.Type {
	case instructions.MountTypeSSH:
		p.log.warnf("a build has no SSH agent, so --mount=type=ssh gives none")
		return nil
	case instructions.MountTypeSecret:
		err = p.planSecret(&m, into.unkeyed)
	case instructions.MountTypeCache:
		err = p.planCacheMount(ctx, &m)
	case instructions.MountTypeBind:
		if m.files, err = p.mountSource(ctx, step.Context, options); err == nil {
			m.Content, err = fingerprint(ctx, m.entries())
		}
	}
	if err == nil && m.Target == "/" {
		err = failf("nothing can be mounted on /")
	}
	into.Mounts = append(into.Mounts, m)
	return err
}

// planSecret leaves the mount with no target if there is no file to mount.
func (p planner) planSecret(m *mount, env map[string]string) error {
	options := m.Options
	id := cmp.Or(options.Source, options.CacheID, path.Base(options.Target))
	value, given := p.Recipe.Secrets[id]
	if !given && options.Required {
		return failf("the build was not given the secret %.100q", id)
	}
	if given && options.Env != nil {
		env[cmp.Or(*options.Env, id)] = string(value)
	}
	switch {
	case !given || options.Env != nil && options.Target == "":
		m.Target = ""
	case options.Target == "":
		m.Target = "/run/secrets/" + path.Base(id)
	}
	m.secret = &guest.SecretFile{
		Content: value, UID: int(valueOr(options.UID, 0)), GID: int(valueOr(options.GID, 0)), Mode: fstree.FileMode(valueOr(options.Mode, 0o400)),
	}
	return nil
}

func (p planner) planCacheMount(ctx context.Context, m *mount) (err error) {
	options := m.Options
	uid, gid, mode := int(valueOr(options.UID, 0)), int(valueOr(options.GID, 0)), fstree.FileMode(valueOr(options.Mode, 0o755))
	m.cacheKey = cacheKey("cache mount", cmp.Or(options.CacheID, path.Clean(options.Target)), uid, gid, mode, options.From, options.Source)
	m.files = fstree.Holding(mountContent, fstree.NewOwnedDir(uid, gid, mode))
	if options.From != "" {
		m.files, err = p.mountSource(ctx, "", &options)
	}
	return err
}

func (p planner) mountSource(ctx context.Context, contextHash string, options *instructions.Mount) (*fstree.Node, error) {
	tree, where, err := p.sourceTree(ctx, options.From, contextHash)
	if err != nil {
		return nil, err
	}
	node := tree.Lookup(options.Source)
	if node == nil {
		return nil, failf("%.200q is not in %s", options.Source, where)
	}
	return fstree.Holding(mountContent, node), p.copyable.Spend(node)
}

func (m mount) entries() []fstree.Entry {
	return []fstree.Entry{{Node: m.files, Owned: m.Options.From != "" || m.cacheKey != ""}}
}

// slot is the directory of the i-th mount. Mounts of one cache share theirs.
func slot(mounts []mount, i int) (dir string, first bool) {
	for earlier := range i {
		if key := mounts[i].cacheKey; key != "" && key == mounts[earlier].cacheKey {
			return path.Join(mountsDir, strconv.Itoa(earlier)), false
		}
	}
	return path.Join(mountsDir, strconv.Itoa(i)), true
}

func (j *job) mountAll(ctx context.Context, client *guest.Client, mounts []mount) ([]guest.MountTrace, error) {
	var wanted []guest.StepMount
	for i, m := range mounts {
		next := guest.StepMount{Target: m.Target, ReadOnly: m.Options.ReadOnly, Size: m.Options.SizeLimit, Secret: m.secret}
		if dir, first := slot(mounts, i); m.files != nil {
			if next.Source = path.Join(dir, mountContent); first {
				if err := j.fill(ctx, client, dir, m); err != nil {
					return nil, err
				}
			}
		}
		if m.Target != "" {
			wanted = append(wanted, next)
		}
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	traces, err := client.Mount(ctx, wanted)
	return traces, guestFailure(err)
}

// fill gives a mount its files. As in Docker, a build with no cache starts its cache mounts afresh too.
func (j *job) fill(ctx context.Context, client *guest.Client, dir string, m mount) error {
	write := func(files *fstree.Node) error {
		m.files = files
		return unpack(ctx, client, guest.Unpacking{Dir: dir}, m.entries(), nil)
	}
	if m.cacheKey == "" || j.Recipe.Force && !j.fresh[m.cacheKey] {
		return write(m.files)
	}
	kept, err := j.recallLayer(ctx, m.cacheKey)
	if err != nil {
		return err
	}
	if kept == nil {
		return write(m.files)
	}
	return j.withLayer(ctx, kept.Ref, write)
}

// unmountAll leaves nothing of the mounts on the disk, which is about to be cached.
func (j *job) unmountAll(ctx context.Context, client *guest.Client, mounts []mount, traces []guest.MountTrace) error {
	if len(traces) == 0 {
		return nil
	}
	if err := client.Unmount(ctx, traces); err != nil {
		return guestFailure(err)
	}
	for i, m := range mounts {
		// Built-in objects are collected only after a week or more, so none is made that is only a cache.
		if dir, first := slot(mounts, i); first && m.cacheKey != "" && !m.Options.ReadOnly && j.Org != sandbox.BuiltinOrg {
			if err := j.keepCacheMount(ctx, client, dir, m); err != nil {
				return err
			}
		}
	}
	return guestFailure(client.Remove(guest.WithoutSync(ctx), asRoot, mountsDir, true))
}

func (j *job) keepCacheMount(ctx context.Context, client *guest.Client, dir string, m mount) error {
	limits := fstree.DefaultLimits
	limits.Bytes = maxCacheMountBytes
	spool, err := j.newSpoolWithin(limits)
	if err != nil {
		return err
	}
	defer spool.Close()
	files, err := readGuestDir(ctx, client, dir, spool)
	// The step has done its work, which a cache that cannot be kept does not undo.
	if onlyForUser(err) && ctx.Err() == nil {
		j.log.warnf("the cache at %s is not kept: %v", m.Target, err)
		return nil
	}
	if err == nil {
		_, err = j.saveLayer(ctx, m.cacheKey, files)
	}
	j.fresh[m.cacheKey] = true
	return err
}
