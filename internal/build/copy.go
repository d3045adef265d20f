package build

import (
	"cmp"
	"context"
	"crypto/sha256"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	symbolic "github.com/tonistiigi/dchapes-mode"

	"sandbar/internal/build/dockerfile"
	"sandbar/internal/build/fstree"
	"sandbar/internal/guest"
	"sandbar/internal/sandbox"
)

// copying is a planned COPY or ADD. Its exported fields are its part of the cache key.
type copying struct {
	// Unpacking.Dir is the destination, which may turn out to be a file's name.
	guest.Unpacking
	// IntoDir says that it is a directory, whatever the guest has there.
	IntoDir bool
	Mode    string
	// Content has the fingerprint of each source.
	Content [][]byte

	entries []fstree.Entry
	chmod   func(fs.FileMode) fs.FileMode
}

// parseChmod returns nil for "".
func parseChmod(text string) (func(fs.FileMode) fs.FileMode, error) {
	if text == "" {
		return nil, nil
	}
	if octal, err := strconv.ParseUint(strings.TrimPrefix(text, "0o"), 8, 12); err == nil {
		return func(fs.FileMode) fs.FileMode { return fstree.FileMode(octal) }, nil
	}
	changes, err := symbolic.ParseWithUmask(text, 0)
	if err != nil || strings.ContainsAny(text, "0123456789") {
		return nil, failf("the mode %.40q is neither octal, from 0 to 7777, nor symbolic, such as u+x,go=rX", text)
	}
	return changes.Apply, nil
}

func fromDockerfile(step sandbox.Step) bool {
	return step.Expand == sandbox.ExpandDockerfile || step.Expand == sandbox.ExpandBacktick
}

func (p planner) planCopy(ctx context.Context, step sandbox.Step) (c copying, err error) {
	c = copying{Unpacking: guest.Unpacking{Dir: p.abs(step.Path), Owner: step.Owner, KeepDirOwners: !fromDockerfile(step)}, Mode: step.Mode}
	// Docker takes a bare number for the group too.
	if _, err := strconv.Atoi(c.Owner); err == nil {
		c.Owner += ":" + c.Owner
	}
	if c.chmod, err = parseChmod(step.Mode); err != nil {
		return c, err
	}
	if step.Checksum != "" && (len(step.Sources) != 1 || !dockerfile.IsRemote(step.Sources[0])) {
		return c, failf("--checksum is for one URL or git repository")
	}
	if len(step.Sources) == 0 {
		file := fstree.Entry{Name: path.Base(cmp.Or(step.ContentName, step.Path)), Node: fstree.NewFile(step.Content)}
		err = p.include(ctx, &c, []fstree.Entry{file}, nil)
	}
	for _, source := range step.Sources {
		entries, identity, err := p.source(ctx, step, source)
		if err == nil {
			entries, err = fstree.Exclude(ctx, entries, step.Excludes)
		}
		if err == nil {
			err = p.include(ctx, &c, entries, identity)
		}
		if err != nil {
			return c, err
		}
	}
	c.IntoDir = len(c.entries) != 1 || c.entries[0].Node.IsDir() || strings.HasSuffix(step.Path, "/") || path.Base(step.Path) == "."
	// BuildKit unpacks an archive as tar would: over whatever is there, and with its own modes.
	c.Replace = slices.ContainsFunc(c.entries, func(entry fstree.Entry) bool { return entry.Unpacked })
	if len(c.entries) == 1 && c.entries[0].Node.IsDir() && !c.Replace && c.chmod != nil && fromDockerfile(step) {
		c.DirMode = new(c.chmod(fs.ModeDir | 0o755))
	}
	return c, err
}

// include adds one source's entries. identity, if set, stands for their fingerprint.
func (p planner) include(ctx context.Context, c *copying, entries []fstree.Entry, identity []byte) (err error) {
	for _, entry := range entries {
		if err := p.copyable.Spend(entry.Node); err != nil {
			return err
		}
	}
	if identity == nil {
		identity, err = fingerprint(ctx, entries)
	}
	c.entries, c.Content = append(c.entries, entries...), append(c.Content, identity)
	return err
}

// fingerprint is a digest of all that a copy writes but the times.
func fingerprint(ctx context.Context, entries []fstree.Entry) ([]byte, error) {
	hash := sha256.New()
	err := fstree.WriteTar(ctx, hash, entries, fstree.TarOptions{NoTimes: true})
	return hash.Sum(nil), err
}

// source returns what one source of a step stands for.
func (p planner) source(ctx context.Context, step sandbox.Step, source string) (entries []fstree.Entry, identity []byte, err error) {
	remote := step.Add && dockerfile.IsRemote(source)
	switch {
	case remote && isRepository(source):
		return p.checkOut(ctx, step, source)
	case remote:
		entries, err = p.fetch(ctx, source, step.Checksum)
	default:
		entries, err = p.match(ctx, step, source)
	}
	if err != nil || !valueOr(step.Unpack, step.Add && !remote) {
		return entries, nil, err
	}
	for i, entry := range entries {
		if !entry.Node.IsArchive() {
			continue
		}
		content, err := entry.Node.Open()
		if err == nil {
			entries[i].Owned, entries[i].Unpacked = true, true
			entries[i].Node, err = p.spool.ReadFiles(ctx, content)
		}
		if err != nil {
			return nil, nil, explain(err, "the archive %.200s", entry.Name)
		}
	}
	return entries, nil, nil
}

// match finds a path or a pattern in the step's context, stage or image.
func (p planner) match(ctx context.Context, step sandbox.Step, pattern string) ([]fstree.Entry, error) {
	tree, where, err := p.sourceTree(ctx, step.From, step.Context)
	if err != nil {
		return nil, err
	}
	// With --parents, the directories before "/./" are left out of the copy.
	below := pattern
	if pivot, rest, found := strings.Cut(pattern, "/./"); found && step.Parents {
		tree, below = tree.Lookup(pivot), rest
	}
	var found []fstree.Entry
	if tree != nil {
		if found, err = tree.Glob(ctx, below, step.Parents || !fromDockerfile(step)); err != nil {
			return nil, err
		}
	}
	// A pattern may match nothing, as for a lock file that is optional.
	if len(found) == 0 && !strings.ContainsAny(pattern, "*?[") {
		return nil, failf("%.200q is not in %s", pattern, where)
	}
	if step.Parents && len(found) > 0 {
		found = []fstree.Entry{{Node: tree.WithParents(found)}}
	}
	for i := range found {
		found[i].Owned = step.From != ""
	}
	return found, nil
}

func (c copying) do(ctx context.Context, vm VM) error {
	if len(c.entries) == 0 { // as in Docker, not even the destination is made
		return nil
	}
	if !c.IntoDir {
		if info, err := vm.Guest().Stat(ctx, asRoot, c.Dir); err != nil || !info.Mode.IsDir() && !info.LinkMode.IsDir() {
			dest := cmp.Or(info.LinkResolved, c.Dir)
			c.entries = slices.Clone(c.entries)
			c.Dir, c.entries[0].Name = path.Dir(dest), path.Base(dest)
		}
	}
	return unpack(ctx, vm.Guest(), c.Unpacking, c.entries, c.chmod)
}

func unpack(ctx context.Context, client *guest.Client, how guest.Unpacking, entries []fstree.Entry, chmod func(fs.FileMode) fs.FileMode) error {
	reader, writer := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		writer.CloseWithError(fstree.WriteTar(ctx, writer, entries, fstree.TarOptions{Chmod: chmod}))
	}()
	err := client.Unpack(ctx, how, reader)
	// The entries' content may not outlast this call.
	_ = reader.Close()
	<-written
	return guestFailure(err)
}
