package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"sandbar/internal/build/fstree"
	"sandbar/internal/egress"
	"sandbar/internal/guest"
	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
	"sandbar/internal/store"
)

// Builder runs builds on one host.
type Builder struct {
	Table   *store.Store
	Objects *snapshot.Store
	Cache   *cache.Cache
	// Dir holds each build's temporary files. It is on the cache's file system.
	Dir string
	// Dial connects to registries for an organization, and refuses the addresses that are closed to tenants.
	Dial func(ctx context.Context, org, network, address string) (net.Conn, error)
	// DialUnder is Dial for the addresses that both a policy and an organization's cap allow.
	DialUnder func(ctx context.Context, rules egress.Rules, network, address string) (net.Conn, error)
	AWS       aws.Config
	// ShortOfDisk says whether writing so much more would take the space that running VMs need.
	ShortOfDisk func(moreBytes int64) bool
}

// Reset makes Dir, without what the builds of an earlier process left in it.
func (b *Builder) Reset() error {
	if err := errors.Join(os.RemoveAll(b.Dir), os.Mkdir(b.Dir, 0o700)); err != nil {
		return fmt.Errorf("make the directory for builds: %w", err)
	}
	return nil
}

// Boot starts a VM of a build's shape and under its egress policy, from a disk
// that SaveDisk returned or else a new one. A build has one at a time.
type Boot func(ctx context.Context, image sandbox.Image, disk string) (VM, error)

// VM is what a build needs of one.
type VM interface {
	Guest() *guest.Client
	// WhileAlive returns a context that ends if the VM does.
	WhileAlive(ctx context.Context) (context.Context, context.CancelFunc)
	// SaveDisk puts the disk in S3, and lets the VM go on.
	SaveDisk(ctx context.Context) (*sandbox.Saved, error)
	// SetOffline takes the VM's egress away, or gives it back.
	SetOffline(ctx context.Context, offline bool) error
	// StartServices starts the image's systemd and start command, and waits until they are ready.
	StartServices(ctx context.Context) error
	// SaveBootSnapshot makes the VM what its image's sandboxes are restored from.
	SaveBootSnapshot(ctx context.Context) error
	Destroy()
}

// job is one build at work.
type job struct {
	*Builder
	*sandbox.Build
	boot Boot
	log  *buildLog
	dir  string
	// release is the result, once the last stage is built.
	release sandbox.Release

	// stages have been planned, and origins looked up. Both are by name or index, so that each is done once.
	stages  map[int]*stage
	origins map[string]*stage
	// steps counts those of the planned stages.
	steps int
	// fresh has the cache keys that this build has written, which even a forced step may use.
	fresh map[string]bool
	sourceFiles
}

func (b *Builder) newJob(record *sandbox.Build, boot Boot) *job {
	return &job{
		Builder: b, Build: record, boot: boot, log: &buildLog{table: b.Table, build: record.ID, secrets: newMask(record.Recipe.Secrets)},
		stages: map[int]*stage{}, origins: map[string]*stage{}, fresh: map[string]bool{},
		sourceFiles: sourceFiles{contexts: map[string]*fstree.Node{}, copyable: fstree.DefaultLimits},
	}
}

// Run does a build's work and writes its log. It publishes nothing that a user
// can see: that is for Publish. If ctx ends, its cause is the failure.
func (b *Builder) Run(ctx context.Context, record *sandbox.Build, boot Boot) (*sandbox.Release, *sandbox.BuildFailure) {
	j := b.newJob(record, boot)
	defer j.log.stream(context.WithoutCancel(ctx))()
	err := j.run(ctx)
	if err == nil {
		return &j.release, nil
	}
	cause, public := errors.AsType[*sandbox.Error](cmp.Or(context.Cause(ctx), err))
	if !public {
		cause = sandbox.Errorf(sandbox.CodeInternal, "something went wrong on the build's host; build again")
	}
	if !onlyForUser(err) {
		slog.Warn("a build met an error", "build_id", record.ID, "request_id", record.RequestID, "error", err)
	}
	return nil, j.log.failure(cause)
}

// onlyForUser says that err is public through and through. It may quote the recipe, so it is not logged.
func onlyForUser(err error) bool {
	_, bare := err.(*sandbox.Error) //nolint:errorlint // what wraps one holds the host's part of the story
	return bare
}

func (j *job) run(ctx context.Context) (err error) {
	j.log.begin(sandbox.PhaseBase)
	if j.dir, err = os.MkdirTemp(j.Dir, j.ID); err != nil {
		return err
	}
	defer os.RemoveAll(j.dir)
	if err := j.makeRelease(ctx); err != nil {
		return err
	}
	return j.finalize(ctx)
}

// makeRelease builds the last stage, and with it the others that it needs.
func (j *job) makeRelease(ctx context.Context) (err error) {
	if j.spool, err = j.newSpool(); err != nil {
		return err
	}
	defer j.closeSources()
	last, err := j.planStage(ctx, len(j.Recipe.Stages))
	if err != nil {
		return err
	}
	if err := j.runSteps(ctx, last); err != nil {
		return err
	}
	j.release = sandbox.Release{
		Template: j.Template, Image: last.image, Shape: j.Shape, SourceDigest: last.sourceDigest,
		KernelVersion: j.Base.KernelVersion, Bytes: last.bytes + last.top.Bytes, Build: j.ID,
	}
	j.release.Image.Layers = last.layers()
	return last.commands.settle(j.Recipe, &j.release.Image)
}

// withVM boots a VM for the length of use.
func (j *job) withVM(ctx context.Context, image sandbox.Image, disk string, use func(context.Context, VM) error) error {
	vm, err := j.boot(ctx, image, disk)
	if err != nil {
		return err
	}
	defer vm.Destroy()
	ctx, stop := vm.WhileAlive(ctx)
	defer stop()
	if err := use(ctx, vm); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

func failf(format string, args ...any) error {
	return sandbox.Errorf(sandbox.CodeOperationFailed, format, args...)
}

// explain says what a failure that the user may see was about, and leaves any other as it is.
func explain(err error, format string, args ...any) error {
	if public, ok := errors.AsType[*sandbox.Error](err); ok {
		return sandbox.Errorf(public.Code, "%s: %s", fmt.Sprintf(format, args...), public.Message)
	}
	return err
}

// Publish stages a release, its tags and the build's success in one transaction.
func Publish(ctx context.Context, tx *store.Tx, record *sandbox.Build, release sandbox.Release) error {
	template, err := store.Templates.Find(ctx, tx, store.TemplateKey(record.Org, record.Template))
	if err != nil {
		return err
	}
	existing, err := store.Releases.Find(ctx, tx, store.Releases.Key(&release))
	if err != nil {
		return err
	}
	if template == nil {
		template = &sandbox.Template{Org: record.Org, Name: record.Template, CreatedAt: tx.Now}
	}
	if refusal, ok := errors.AsType[*sandbox.Error](template.Tag(release.Image.Digest, record.Tags)); ok {
		record.Abort(refusal, tx.Now)
		return nil
	}
	template.Description, template.UpdatedAt = cmp.Or(record.Description, template.Description), tx.Now
	if release.BuiltAt = tx.Now; existing != nil {
		release = *existing
		release.Build = record.ID
	}
	store.Releases.Put(tx, &release)
	store.Templates.Put(tx, template)
	record.Succeed(release.Image.Digest, tx.Now)
	return nil
}

func since(began time.Time) time.Duration { return time.Since(began).Round(100 * time.Millisecond) }
