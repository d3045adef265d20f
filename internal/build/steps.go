package build

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"sandbar/internal/build/fstree"
	"sandbar/internal/guest"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// runSteps makes a stage's top layer, with all that its steps wrote. They run in one
// VM, whose disk is cached after each, so that a later build can boot where it differs.
func (j *job) runSteps(ctx context.Context, s *stage) (err error) {
	if s.built {
		return nil
	}
	s.built = true
	changes := slices.DeleteFunc(slices.Clone(s.actions), func(each action) bool { return each.do == nil })
	if len(changes) == 0 {
		j.logSkipped(s.actions)
		return nil
	}
	key := cacheKey("layer of steps", s.key)
	var layer *store.CachedWork
	if !changes[len(changes)-1].force || j.fresh[key] {
		if layer, err = j.recallLayer(ctx, key); err != nil {
			return err
		}
	}
	if layer != nil {
		j.logSkipped(s.actions)
	} else if layer, err = j.execute(ctx, s, key); err != nil {
		return err
	}
	s.top, j.fresh[key] = *layer, true
	return nil
}

func (j *job) logSkipped(actions []action) {
	for _, each := range actions {
		if j.log.begin(each.name); each.do == nil {
			j.log.infof("%s", each.text)
		} else {
			j.log.infof("%s (cached)", each.text)
		}
	}
}

// execute runs the actions after the last whose disk is cached, and saves the layer under key.
func (j *job) execute(ctx context.Context, s *stage, key string) (layer *store.CachedWork, err error) {
	actions := s.actions
	disk, done, err := j.lastCachedDisk(ctx, actions)
	if err != nil {
		return nil, err
	}
	j.logSkipped(actions[:done])
	j.log.begin(actions[min(done, len(actions)-1)].name)
	err = j.withVM(ctx, j.forSteps(s.image.Layers), disk, func(ctx context.Context, vm VM) error {
		for _, each := range actions[done:] {
			if err := j.perform(ctx, vm, each); err != nil {
				return err
			}
		}
		j.log.begin(s.saving)
		j.log.infof("saving what the steps wrote")
		layer, err = j.export(ctx, vm.Guest(), s.image.Layers, key)
		return err
	})
	return layer, err
}

func (j *job) lastCachedDisk(ctx context.Context, actions []action) (manifest string, done int, _ error) {
	for i, each := range slices.Backward(actions) {
		if each.do == nil || each.force && !j.fresh[each.key] {
			continue
		}
		cached, err := j.recall(ctx, each.key)
		if err != nil {
			return "", 0, err
		}
		if cached != nil {
			return cached.Ref, i + 1, nil
		}
	}
	return "", 0, nil
}

func (j *job) perform(ctx context.Context, vm VM, step action) error {
	j.log.begin(step.name)
	j.log.infof("%s", step.text)
	if step.do == nil {
		return nil
	}
	began := time.Now()
	// This comes before each step, because any step may install systemd, and the next may need a service.
	if _, err := vm.Guest().FinishBoot(ctx, guest.Boot{Systemd: step.systemd != ""}); err != nil {
		return guestFailure(err)
	}
	if err := step.do(ctx, vm); err != nil {
		return explain(err, "%.200s", step.text)
	}
	// Built-in objects are collected only after a week or more, so none is made that is only a cache.
	if j.Org != sandbox.BuiltinOrg {
		saved, err := vm.SaveDisk(ctx)
		if err != nil {
			return err
		}
		if _, err := j.remember(ctx, step.key, saved.Manifest, saved.Bytes); err != nil {
			return err
		}
		j.fresh[step.key] = true
	}
	j.log.infof("done in %s", since(began))
	return nil
}

// guestFailure shows the user what their own guest said.
func guestFailure(err error) error {
	if err == nil {
		return nil
	}
	return failf("%.500v", err)
}

func (j *job) logOutput(output *guest.Output) (guest.Exit, error) {
	defer output.Close()
	stdout, stderr := &lines{log: j.log}, &lines{log: j.log}
	defer stderr.end()
	defer stdout.end()
	for {
		chunk, err := output.Next()
		switch {
		case errors.Is(err, io.EOF):
			return output.Exit(), nil
		case err != nil:
			return guest.Exit{}, err
		case chunk.Stream == guest.Stderr:
			stderr.write(chunk.Data)
		default:
			stdout.write(chunk.Data)
		}
	}
}

// export saves the guest's changes as a layer. If the base has no room for
// another, the result stands for its top layer too.
func (j *job) export(ctx context.Context, client *guest.Client, layers []string, key string) (*store.CachedWork, error) {
	spool, err := j.newSpool()
	if err != nil {
		return nil, err
	}
	defer spool.Close()
	stream, err := client.ExportLayer(ctx)
	if err != nil {
		return nil, guestFailure(err)
	}
	defer stream.Close()
	tree, err := spool.ReadLayer(ctx, stream)
	if err != nil {
		return nil, explain(err, "what the steps wrote")
	}
	if len(layers) == guest.MaxLayers {
		var saved *store.CachedWork
		err := j.withLayer(ctx, layers[len(layers)-1], func(lower *fstree.Node) (err error) {
			saved, err = j.saveLayer(ctx, key, fstree.Merge(lower, tree))
			return err
		})
		return saved, err
	}
	return j.saveLayer(ctx, key, tree)
}
