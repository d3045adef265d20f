//go:build slow

package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"sandbar/internal/bench"
	"sandbar/internal/guest"
	"sandbar/internal/network"
	"sandbar/internal/sandbox"
	"sandbar/internal/sparse"
	"sandbar/internal/vmm"
)

// agent is a guest with nothing in between.
type agent struct {
	namespace *network.Namespace
	client    *guest.Client
}

func newAgent(namespace *network.Namespace) *agent {
	return &agent{namespace, guest.NewClient(func(ctx context.Context) (net.Conn, error) { return namespace.Dial(ctx, guest.AgentPort) })}
}

func (a *agent) Run(ctx context.Context, script string, stdout io.Writer) error {
	output, err := a.client.Run(ctx, guest.ProcessSpec{ID: rand.Text(), Argv: []string{"/bin/sh", "-c", script}}, guest.FromStart)
	if err != nil {
		return err
	}
	defer output.Close()
	for {
		chunk, err := output.Next()
		if errors.Is(err, io.EOF) {
			return bench.ExitError(script, output.Exit().Code)
		}
		if err == nil && chunk.Stream == guest.Stdout {
			_, err = cmp.Or(stdout, io.Discard).Write(chunk.Data)
		}
		if err != nil {
			return err
		}
	}
}

func (a *agent) Upload(ctx context.Context, path string, content io.Reader) error {
	_, err := a.client.WriteFile(ctx, guest.As{}, path, content, guest.WriteOptions{})
	return err
}

func (a *agent) Download(ctx context.Context, path string, to io.Writer) error {
	file, err := a.client.ReadFile(ctx, guest.As{}, path, 0, -1)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(to, file)
	return err
}

func (a *agent) Close() error { return errors.Join(a.client.Close(), a.namespace.Close()) }

// bareSnapshot restores VMs with the kernel, layers and shape of a host's.
type bareSnapshot struct {
	lab   *lab
	like  hostedVM
	image vmm.Image
	disk  string
	close func() error
}

func (s *bareSnapshot) Close() error { return s.close() }

// Restore does only what any user of the VMM must: a disk, a tap, the monitor,
// and the one call that reseeds the guest and sets its clock.
func (s *bareSnapshot) Restore(ctx context.Context) (bench.VM, error) {
	m := &bareVM{from: s, spec: s.like.Spec}
	m.spec.ID = sandbox.NewID("")
	m.dir = filepath.Join(s.lab.dir, m.spec.ID)
	m.spec.Dir, m.spec.Disk, m.spec.NetNS = filepath.Join(m.dir, "vmm"), filepath.Join(m.dir, "disk"), filepath.Join(m.dir, "netns")
	if err := m.start(ctx); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

type bareVM struct {
	*agent
	from *bareSnapshot
	dir  string
	spec vmm.Spec
	vm   vmm.VM
}

func (m *bareVM) start(ctx context.Context) error {
	if err := os.MkdirAll(m.spec.Dir, 0o700); err != nil {
		return err
	}
	var group errgroup.Group
	group.Go(func() error { return sparse.Clone(m.spec.Disk, m.from.disk) })
	group.Go(func() error {
		namespace, err := network.Create(m.spec.NetNS)
		if err == nil {
			m.agent = newAgent(namespace)
		}
		return err
	})
	err := group.Wait()
	if err != nil {
		return err
	}
	lab, image := m.from.lab, m.from.like.Image
	lab.starts <- struct{}{}
	defer func() { <-lab.starts }()
	if m.vm, err = lab.driver.Restore(ctx, m.spec, m.from.image); err != nil {
		return err
	}
	return m.client.Configure(ctx, guest.Config{Restored: true, Env: image.Env, User: image.User, Workdir: image.Workdir})
}

func (m *bareVM) Snapshot(ctx context.Context) (bench.Snapshot, error) {
	dir, err := os.MkdirTemp(m.dir, "snapshot-")
	if err != nil {
		return nil, err
	}
	if err := m.vm.Pause(ctx); err != nil {
		return nil, err
	}
	finish, err := m.vm.Snapshot(ctx, dir)
	if err != nil {
		return nil, err
	}
	taken := *m.from
	taken.disk, taken.close = filepath.Join(dir, "writable"), func() error { return os.RemoveAll(dir) }
	err = errors.Join(sparse.Clone(taken.disk, m.spec.Disk), m.vm.Resume(ctx))
	capture, finishErr := finish(ctx)
	taken.image = capture.Image
	return &taken, errors.Join(err, finishErr)
}

func (m *bareVM) SnapshotPause(ctx context.Context) (time.Duration, error) {
	dir, err := os.MkdirTemp(m.dir, "snapshot-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	began := time.Now()
	if err := m.vm.Pause(ctx); err != nil {
		return 0, err
	}
	finish, err := m.vm.Snapshot(ctx, dir)
	if err != nil {
		return 0, err
	}
	err = m.vm.Resume(ctx)
	paused := time.Since(began)
	_, finishErr := finish(ctx)
	return paused, errors.Join(err, finishErr)
}

func (m *bareVM) Close() (err error) {
	if m.agent != nil {
		err = m.agent.Close()
	}
	return errors.Join(err, m.from.lab.driver.Destroy(context.Background(), m.spec), network.Destroy(m.spec.NetNS), os.RemoveAll(m.dir))
}
