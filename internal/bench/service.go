package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"sandbar/client"
	"sandbar/client/wire"
)

const (
	vcpus    = 1
	smallMiB = 512
	// forgotten is when the service deletes a sandbox that a killed benchmark left.
	forgotten = time.Hour
)

// service is the deployment, as its users' client reaches it.
type service struct {
	*client.Client
	template string
	// diskSaveInterval is that of new sandboxes. Empty is the deployment's.
	diskSaveInterval string
}

// sandbox is a Guest through the native API.
type sandbox struct {
	*service
	id string
}

// create returns a running sandbox. memoryMiB may be zero.
func (s *service) create(ctx context.Context, memoryMiB int) (*sandbox, error) {
	// An interrupted request could leave a sandbox whose id nobody has.
	accepted, err := s.BeginCreate(context.WithoutCancel(ctx), wire.CreateSandboxRequest{
		Template: &s.template, Name: "sandbar bench", Resources: wire.ResourcesRequest{VCPU: new(vcpus), MemoryMiB: new(cmp.Or(memoryMiB, smallMiB))},
		IdleTimeout: new(wire.Duration(forgotten)), IdleAction: "delete", DiskSaveInterval: s.diskSaveInterval,
	}, client.WithWait(20*time.Second))
	if err != nil {
		return nil, err
	}
	return s.await(ctx, accepted)
}

// use gives work a new sandbox, and then deletes that.
func (s *service) use(ctx context.Context, memoryMiB int, work func(*sandbox) error) error {
	box, err := s.create(ctx, memoryMiB)
	if err != nil {
		return err
	}
	return errors.Join(work(box), box.Close())
}

func (s *service) await(ctx context.Context, accepted wire.AcceptedOperation) (*sandbox, error) {
	box := &sandbox{s, accepted.SandboxID}
	if _, err := s.Wait(ctx, accepted); err != nil {
		return nil, errors.Join(err, box.Close())
	}
	return box, nil
}

// fork returns a starter for each copy. All of them must be called.
func (s *sandbox) fork(ctx context.Context, count int) (copies []starter, err error) {
	accepted, err := s.BeginFork(context.WithoutCancel(ctx), s.id, wire.ForkRequest{Count: &count})
	if err == nil && len(accepted.Children) != count {
		err = fmt.Errorf("the fork has %d copies, not %d", len(accepted.Children), count)
	}
	for _, child := range accepted.Children {
		copies = append(copies, func(ctx context.Context) (Guest, error) { return s.await(ctx, child) })
	}
	return copies, err
}

func (s *sandbox) act(ctx context.Context, action client.Action) error {
	_, err := s.Act(ctx, s.id, action)
	return err
}

func (s *sandbox) Run(ctx context.Context, script string, stdout io.Writer) error {
	exit, err := s.Client.Run(ctx, s.id, client.Shell(script), stdout, nil)
	if err != nil {
		return err
	}
	return ExitError(script, exit.ExitCode)
}

// ExitError is a Guest's error for a script that ended with code, or nil for zero.
func ExitError(script string, code int) error {
	if code != 0 {
		return fmt.Errorf("%q exited with %d", script, code)
	}
	return nil
}

func (s *sandbox) Upload(ctx context.Context, path string, content io.Reader) error {
	_, err := s.Client.Upload(ctx, client.File{SandboxID: s.id, Path: path}, content, client.UploadOptions{})
	return err
}

func (s *sandbox) Download(ctx context.Context, path string, to io.Writer) error {
	content, err := s.Client.Download(ctx, client.File{SandboxID: s.id, Path: path})
	if err != nil {
		return err
	}
	defer content.Close()
	_, err = io.Copy(to, content)
	return err
}

// Close deletes the sandbox, also after an interruption.
func (s *sandbox) Close() error {
	if err := s.Delete(context.Background(), s.id); client.Status(err) != http.StatusNotFound {
		return err
	}
	return nil
}
