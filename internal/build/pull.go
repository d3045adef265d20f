package build

import (
	"cmp"
	"context"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"sandbar/internal/build/fstree"
	"sandbar/internal/build/imagefile"
	"sandbar/internal/build/registry"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

const (
	parallelPulls = 3
	// progressInterval is how often the log says how far a download is.
	progressInterval = 5 * time.Second
)

// sourceImage is an OCI image, wherever it comes from.
type sourceImage struct {
	digest string
	config v1.Config
	layers []v1.Descriptor
	// read returns a layer whose digest it has checked.
	read func(context.Context, v1.Descriptor, *fstree.Spool) (*fstree.Node, error)
}

// pull returns a stage that has an image's layers and defaults.
func (j *job) pull(ctx context.Context, reference string) (*stage, error) {
	if j.Recipe.FromArchive != "" {
		return j.load(ctx, reference)
	}
	j.log.infof("FROM the image %s", reference)
	if reference == "scratch" {
		return &stage{image: sandbox.Image{Workdir: "/"}}, nil
	}
	policy, err := store.RegistryPolicies.Find(ctx, j.Table, store.RegistryPolicyKey)
	if err != nil {
		return nil, err
	}
	login, err := j.loginFor(reference)
	if err != nil {
		return nil, err
	}
	client := registry.Client{Policy: *cmp.Or(policy, &sandbox.RegistryPolicy{}), Dial: j.dialAsStep, AWS: j.AWS, Warn: j.log.warnf}
	// A build whose steps may reach only PyPI must still get the image that it starts from.
	if root := j.Recipe.Root(); !j.isTemplate(root) && registry.Of(root) == registry.Of(reference) {
		client.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			return j.Dial(ctx, j.Org, network, address)
		}
	}
	// The image's downloads run under this context, so one that fails ends the others.
	group, pulling := errgroup.WithContext(ctx)
	image, err := client.Open(pulling, reference, login)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	read := func(ctx context.Context, layer v1.Descriptor, spool *fstree.Spool) (*fstree.Node, error) {
		return j.download(ctx, image, layer, spool)
	}
	return j.adopt(pulling, group, sourceImage{image.Digest, image.Config, image.Layers, read})
}

// isTemplate is also true of scratch, which comes from no registry either.
func (j *job) isTemplate(name string) bool {
	return name == j.Recipe.FromTemplate || j.Parents[name] != nil || name == "scratch"
}

// loginFor returns the recipe's login if it is meant for the image's registry.
func (j *job) loginFor(reference string) (*sandbox.RegistryLogin, error) {
	login := j.Recipe.Login
	if login == nil {
		return nil, nil
	}
	meant := []string{registry.Of(login.Registry + "/image")}
	if login.Registry == "" {
		meant = nil
		for _, name := range slices.DeleteFunc(j.Recipe.Origins(), j.isTemplate) {
			if host := registry.Of(name); !slices.Contains(meant, host) {
				meant = append(meant, host)
			}
		}
	}
	if len(meant) > 1 {
		return nil, failf("the build pulls from %.300s; say which registry its login is for", strings.Join(meant, " and "))
	}
	if !slices.Contains(meant, registry.Of(reference)) {
		return nil, nil
	}
	return login, nil
}

// load is pull for an image in the recipe's upload.
func (j *job) load(ctx context.Context, name string) (*stage, error) {
	j.log.infof("FROM an uploaded image")
	spool, err := j.newSpool()
	if err != nil {
		return nil, err
	}
	defer spool.Close()
	files, err := j.readUpload(ctx, j.Recipe.FromArchive, spool)
	if err != nil {
		return nil, explain(err, "the image's archive")
	}
	image, err := imagefile.Open(files, name)
	if err != nil {
		return nil, err
	}
	read := func(ctx context.Context, layer v1.Descriptor, spool *fstree.Spool) (*fstree.Node, error) {
		content, err := image.Layer(layer)
		if err != nil {
			return nil, err
		}
		tree, err := spool.ReadLayer(ctx, content)
		return tree, explain(err, "the layer %s", layer.Digest)
	}
	group, ctx := errgroup.WithContext(ctx)
	return j.adopt(ctx, group, sourceImage{image.Digest, image.Config, image.Layers, read})
}

// adopt converts an image's layers, several at a time in group, whose context is ctx.
func (j *job) adopt(ctx context.Context, group *errgroup.Group, source sourceImage) (*stage, error) {
	j.log.infof("it is %s, with %d layers", source.digest, len(source.layers))
	var layers []*imageLayer
	var ready atomic.Int64
	group.SetLimit(parallelPulls)
	for _, members := range groupLayers(source.layers) {
		layer := &imageLayer{members: members, below: layers, converted: make(chan struct{})}
		layers = append(layers, layer)
		group.Go(func() (err error) {
			if layer.saved, err = j.convert(ctx, source, layer); err == nil {
				close(layer.converted)
				j.log.infof("%d of %d layers ready", ready.Add(int64(len(members))), len(source.layers))
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	s := fromConfig(source.config)
	s.sourceDigest = source.digest
	for _, layer := range layers {
		s.image.Layers, s.bytes = append(s.image.Layers, layer.saved.Ref), s.bytes+layer.saved.Bytes
	}
	return s, nil
}

func fromConfig(config v1.Config) *stage {
	s := &stage{image: sandbox.Image{User: config.User, Workdir: cmp.Or(config.WorkingDir, "/"), Env: map[string]string{}}}
	s.commands.ForChildren = sandbox.ForChildren{Shell: config.Shell, Entrypoint: config.Entrypoint, OnBuild: config.OnBuild}
	for _, pair := range config.Env {
		if name, value, ok := strings.Cut(pair, "="); ok && name != "" {
			s.image.Env[name] = value
		}
	}
	for spec := range config.ExposedPorts {
		// Docker runs an image whose ports make no sense, so they are left out.
		s.image.Ports, _ = addPorts(s.image.Ports, spec)
	}
	return s
}

func (j *job) download(ctx context.Context, source *registry.Image, layer v1.Descriptor, spool *fstree.Spool) (*fstree.Node, error) {
	if err := j.checkDisk(layer.Size); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(j.dir, "download-")
	if err != nil {
		return nil, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	stop := j.logProgress(layer, file, time.Tick(progressInterval))
	err = source.Download(ctx, layer, file)
	if stop(); err != nil {
		return nil, err
	}
	tree, err := spool.ReadLayer(ctx, file)
	return tree, explain(err, "the layer %s", layer.Digest)
}

// logProgress says at each tick how much of a layer is in file, until stop.
func (j *job) logProgress(layer v1.Descriptor, file *os.File, ticks <-chan time.Time) (stop func()) {
	done := make(chan struct{})
	go func() {
		for {
			select {
			case <-done:
				return
			case <-ticks:
			}
			if info, err := file.Stat(); err == nil {
				j.log.infof("layer %.19s: %.1f of %.1f MiB", layer.Digest, float64(info.Size())/(1<<20), float64(layer.Size)/(1<<20))
			}
		}
	}()
	// The send waits for the goroutine, so no line comes after it.
	return func() { done <- struct{}{} }
}
