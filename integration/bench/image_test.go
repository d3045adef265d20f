//go:build slow

package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/erofs/go-erofs"

	"sandbar/internal/bench"
	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/store"
)

// LargeTemplate stores the layer and the release as a build would, since a build
// would copy all the data several more times.
func (h *oneHost) LargeTemplate(ctx context.Context, imageMiB, fileMiB int) (bench.LargeTemplate, error) {
	if h.large != nil {
		return *h.large, nil
	}
	large := bench.LargeTemplate{Org: h.stack.Get(h.t, "/v1/usage").Text("org_id"), Name: "bench-large", File: randomFile(0)}
	path := filepath.Join(h.dir, "layer.erofs")
	defer os.Remove(path)
	if err := writeRandomLayer(path, imageMiB, fileMiB); err != nil {
		return large, fmt.Errorf("write the large layer: %w", err)
	}
	layer, err := snapshot.New(h.stack.AWS(), h.stack.Name).PutBlob(ctx, large.Org, path)
	if err != nil {
		return large, err
	}
	release, err := h.measuredRelease(ctx)
	if err != nil {
		return large, err
	}
	image := release.Image
	image.Owner, image.Layers = large.Org, append(image.Layers, layer)
	image = image.Seal()
	err = store.New(h.stack.AWS(), h.stack.Name).Update(ctx, func(tx *store.Tx) error {
		store.Releases.Put(tx, &sandbox.Release{
			Template: large.Name, Image: image, KernelVersion: release.KernelVersion,
			Bytes: release.Bytes + int64(imageMiB)<<20, BuiltAt: time.Now().UTC(),
		})
		store.Templates.Put(tx, &sandbox.Template{
			Org: large.Org, Name: large.Name, Tags: map[string]string{sandbox.DefaultTag: image.Digest}, CreatedAt: tx.Now, UpdatedAt: tx.Now,
		})
		return nil
	})
	if err == nil {
		h.large = &large
	}
	return large, err
}

// measuredRelease is that of the built-in template that the rows use.
func (l *lab) measuredRelease(ctx context.Context) (*sandbox.Release, error) {
	table, name := store.New(l.stack.AWS(), l.stack.Name), options.Template
	template, err := store.Templates.Get(ctx, table, store.TemplateKey(sandbox.BuiltinOrg, name), name)
	if err != nil {
		return nil, err
	}
	return store.Releases.Get(ctx, table, store.ReleaseKey(sandbox.BuiltinOrg, name, template.Tags[sandbox.DefaultTag]), name)
}

func randomFile(number int) string { return fmt.Sprint("/random/", number) }

// writeRandomLayer writes an EROFS image with sizeMiB of data, in files of fileMiB. It is the same in every run.
func writeRandomLayer(path string, sizeMiB, fileMiB int) (err error) {
	out, err := os.Create(path)
	if err != nil {
		return err
	}
	layer, random := erofs.Create(out, erofs.WithBuildTime(0, 0), erofs.WithTempDir(filepath.Dir(path))), rand.NewChaCha8([32]byte{})
	defer func() { err = errors.Join(err, layer.Close(), out.Close()) }()
	for done := 0; done < sizeMiB; done += fileMiB {
		file, err := layer.Create(randomFile(done / fileMiB))
		if err != nil {
			return err
		}
		_, err = io.CopyN(file, random, int64(min(fileMiB, sizeMiB-done))<<20)
		if err = errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}
