package simulation

import (
	"context"
	"strings"
	"time"

	"sandbar/internal/build"
	"sandbar/internal/sandbox"
	"sandbar/internal/syncutil"
)

// Converter is a host.Builder for the builds that convert images. It asks no registry and
// boots nothing. Every conversion gives a new release, as if the image's tag kept moving.
type Converter struct {
	// Takes is how long one conversion lasts.
	Takes time.Duration
}

// Run fails for an image with "absent" in its name, and for one with "private" unless the build has a login.
func (c Converter) Run(ctx context.Context, record *sandbox.Build, _ build.Boot) (*sandbox.Release, *sandbox.BuildFailure) {
	name, failure := record.Recipe.FromImage, &sandbox.BuildFailure{Code: sandbox.CodeOperationFailed, Step: sandbox.PhaseBase}
	switch {
	case !syncutil.Sleep(ctx, c.Takes):
		failure.Message = context.Cause(ctx).Error()
	case strings.Contains(name, "absent"):
		failure.Message = "the registry has no such image"
	case strings.Contains(name, "private") && record.Recipe.Login == nil:
		failure.Message = "the registry wants a login"
	default:
		image := record.Base.Image
		image.Owner, image.Env = record.Org, map[string]string{"IMAGE": name, "AT": time.Now().String()}
		return &sandbox.Release{Template: record.Template, Image: image.Seal(), Shape: record.Shape, Build: record.ID}, nil
	}
	return nil, failure
}
