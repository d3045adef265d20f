package build

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"sandbar/internal/build/dockerfile"
	"sandbar/internal/build/fstree"
	"sandbar/internal/guest"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// stage is an image or a template, and the steps that are planned on top of it.
// A stage that starts from another takes over that one's steps, and finds them
// in the cache. So however long the chain, the steps add one layer.
type stage struct {
	// image has the base's layers, and the defaults that the steps leave.
	image        sandbox.Image
	bytes        int64
	sourceDigest string

	args     map[string]string
	commands commands
	actions  []action
	// key is a digest of the base and of all that the actions do to the disk.
	key string
	// saving is what the log calls the work after the last step.
	saving string

	// built says that runSteps has run. top is then the steps' layer, unless they wrote nothing.
	built bool
	top   store.CachedWork
	// tree is all the layers as one, once a step has taken files from them.
	tree *fstree.Node
}

// layers are those of a stage that is built. If the base has no room for another, top stands for its last too.
func (s *stage) layers() []string {
	if s.top.Ref == "" {
		return s.image.Layers
	}
	return append(slices.Clone(s.image.Layers[:min(len(s.image.Layers), guest.MaxLayers-1)]), s.top.Ref)
}

func (s *stage) child() *stage {
	child := &stage{
		image: s.image, bytes: s.bytes, sourceDigest: s.sourceDigest, key: s.key,
		args: map[string]string{}, commands: s.commands, actions: slices.Clone(s.actions),
	}
	child.image.Env, child.commands.ownCmd = map[string]string{}, false
	maps.Copy(child.image.Env, s.image.Env)
	maps.Copy(child.args, s.args)
	return child
}

// add appends an action, whose result depends on inputs and on the actions before it.
func (s *stage) add(next action, inputs ...any) {
	if next.do != nil {
		s.key = cacheKey(append([]any{s.key}, inputs...)...)
	}
	next.key = s.key
	s.actions = append(s.actions, next)
}

// planStage works out every step of a stage before any runs, since the cache is searched from the last.
func (j *job) planStage(ctx context.Context, index int) (*stage, error) {
	if planned := j.stages[index]; planned != nil {
		return planned, nil
	}
	recipe := j.Recipe.Stage(index)
	j.log.begin(recipe.Label(sandbox.PhaseBase))
	// A stage that only a base's ONBUILD names was neither checked nor counted when the recipe was accepted.
	if err := recipe.Check(); err != nil {
		return nil, err
	}
	if j.steps += len(recipe.Steps); j.steps > sandbox.MaxStepsInAll {
		return nil, failf("the build's stages have more than %d steps in all", sandbox.MaxStepsInAll)
	}
	base, err := j.find(ctx, recipe.From, index)
	if err != nil {
		return nil, err
	}
	p := planner{job: j, stage: base.child(), index: index, force: j.Recipe.Force}
	if p.saving = recipe.Label(sandbox.PhaseFinalize); p.last() {
		p.image.Startup = j.Recipe.Over(p.image.Startup)
	}
	if j.Recipe.Dockerfile != nil {
		j.log.begin(recipe.Label(sandbox.PhaseBase))
		triggers, err := dockerfile.Triggers(p.commands.OnBuild, *j.Recipe.Dockerfile, index)
		if err != nil {
			return nil, err
		}
		p.commands.OnBuild = nil
		if err := p.plan(ctx, sandbox.BuildStage{Name: recipe.Label("onbuild"), Steps: triggers}); err != nil {
			return nil, err
		}
	}
	if err := p.plan(ctx, recipe); err != nil {
		return nil, err
	}
	j.stages[index] = p.stage
	return p.stage, sandbox.CheckEnv("the template's environment", p.image.Env)
}

// find returns what a name means to the stage at index: an earlier stage, a template or an image.
func (j *job) find(ctx context.Context, name string, index int) (*stage, error) {
	if earlier, found := j.Recipe.FindStage(name, index); found {
		return j.planStage(ctx, earlier)
	}
	if known := j.origins[name]; known != nil {
		return known, nil
	}
	// The recipe's own names were counted when it was accepted, but not those of a base's ONBUILD.
	if len(j.origins) == sandbox.MaxOrigins {
		return nil, failf("the build uses more than %d images and templates", sandbox.MaxOrigins)
	}
	origin, err := j.openOrigin(ctx, name)
	j.origins[name] = origin
	return origin, err
}

func (j *job) openOrigin(ctx context.Context, name string) (origin *stage, err error) {
	parent := j.Parents[name]
	if name != "" && name == j.Recipe.FromTemplate {
		parent = j.Base
	}
	if parent != nil {
		j.log.infof("FROM the template %s (%s)", name, parent.Image.Digest)
		origin = &stage{image: parent.Image, bytes: parent.Bytes, sourceDigest: parent.Image.Digest}
		if inherited := parent.Image.ForChildren; inherited != nil {
			origin.commands.ForChildren = *inherited
		}
	} else if origin, err = j.pull(ctx, name); err != nil {
		return nil, err
	}
	origin.image = j.bootable(origin.image)
	// An intercepting policy puts its authority on the disk.
	origin.key = cacheKey("steps", origin.image.Layers, j.Shape.DiskMiB, j.Recipe.Network.NeedsAuthority())
	if parent != nil {
		return origin, nil
	}
	// Only an image that lacks its working directory pays for a step and a layer.
	dir := path.Join("/", origin.image.Workdir)
	held, err := j.holdsDir(ctx, origin.image.Layers, dir)
	if !held {
		origin.add(action{name: sandbox.PhaseBase, text: "WORKDIR " + dir, force: j.Recipe.Force, do: mkdir(dir, asRoot)}, "the image's directory", dir)
	}
	return origin, err
}

// bootable returns image as this build's own, with the build's kernel.
func (j *job) bootable(image sandbox.Image) sandbox.Image {
	system := j.Base.Image
	image.Owner, image.BuiltFor = j.Org, j.Shape
	image.Kernel, image.Initramfs, image.Modules = system.Kernel, system.Initramfs, system.Modules
	return image
}

// forSteps returns the image of a VM that runs steps. Each step brings its own user and environment.
func (j *job) forSteps(layers []string) sandbox.Image {
	return j.bootable(sandbox.Image{Layers: layers})
}

func (j *job) holdsDir(ctx context.Context, layers []string, dir string) (held bool, _ error) {
	if dir == "/" {
		return true, nil
	}
	var hidden bool
	for _, ref := range slices.Backward(layers) {
		err := j.withLayer(ctx, ref, func(tree *fstree.Node) error {
			held, hidden = tree.HoldsDir(dir)
			return nil
		})
		if err != nil {
			return false, fmt.Errorf("look for the working directory: %w", err)
		}
		if held || hidden {
			break
		}
	}
	return held, nil
}
