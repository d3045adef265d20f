package image

import (
	"context"
	_ "embed" // for the scripts
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// templateFormat is part of the cache key: raise it when bootstrap.sh's results change.
const templateFormat = 1

var (
	//go:embed bootstrap.sh
	bootstrapScript string
	//go:embed extend.sh
	extendScript string
	//go:embed finish.sh
	finishScript string
)

// guestSources is what apt in a guest reads, whichever mirror built its template.
var guestSources = aptSources("http://deb.debian.org/debian", "http://deb.debian.org/debian-security")

// dpkgOptions hold for the build only.
var dpkgOptions = []string{
	"force-unsafe-io",
	"path-exclude=/usr/share/doc/*", "path-include=/usr/share/doc/*/copyright",
	"path-exclude=/usr/share/info/*", "path-exclude=/usr/share/lintian/*",
	"path-exclude=/usr/share/locale/*/*", "path-exclude=/usr/share/man/*/*",
}

// Template is a built-in template's file system.
type Template struct {
	Defaults

	Name     string
	Layers   []File   // EROFS, bottom first
	Packages []string // "name=version"
}

// Template returns one of Builtins. Building it needs root.
func (c *Cache) Template(ctx context.Context, name string) (Template, error) {
	recipe, err := readRecipe(name)
	if err != nil {
		return Template{}, err
	}
	inputs := recipe.layerInputs()
	var below []File
	if recipe.From != "" {
		parent, err := c.Template(ctx, recipe.From)
		if err != nil {
			return Template{}, err
		}
		// A layer suits only the very bytes that it was built on.
		below, inputs = parent.Layers, append(inputs, parent.Layers[0].Digest)
	}
	built, err := c.ensure(ctx, name, inputs, func(ctx context.Context, out, work string) error {
		return c.buildLayer(ctx, name, recipe, below, out, work)
	})
	if err != nil {
		return Template{}, err
	}
	packages, err := built.text("packages")
	return Template{
		Defaults: recipe.Defaults, Name: name,
		Layers: append(below, built.files["layer.erofs"]), Packages: strings.Fields(packages),
	}, err
}

func (r recipe) layerInputs() []any {
	inputs := []any{templateFormat, suite, r.Packages, r.setup, finishScript, dpkgOptions}
	if r.parent != nil {
		inputs = append(inputs, r.parent.layerInputs(), r.files, extendScript)
	}
	return inputs
}

func (c *Cache) buildLayer(ctx context.Context, name string, r recipe, below []File, out, work string) error {
	if os.Geteuid() != 0 {
		return errors.New("installing Debian's packages into a template needs root")
	}
	_, noBootstrap := findTool("mmdebstrap")
	_, noEROFS := findTool("mkfs.erofs")
	if err := errors.Join(checkArchiveAccess(), noBootstrap, noEROFS); err != nil {
		return err
	}
	started := time.Now()
	c.report("%s: building from Debian %s; this happens once and takes a few minutes", name, suite)
	err := writeFiles(work, map[string]string{
		"bootstrap.sh": bootstrapScript, "extend.sh": extendScript,
		"setup.sh": r.setup, "finish.sh": finishScript, "guest.list": guestSources,
		"dpkg.cfg":   strings.Join(dpkgOptions, "\n") + "\n",
		"build.list": aptSources(c.settings.Mirror, c.settings.SecurityMirror),
	})
	if err != nil {
		return err
	}
	script := []string{"bootstrap.sh", suite, strings.Join(r.Packages, ","), out}
	if len(below) > 0 {
		script = append([]string{"extend.sh", below[0].Path, out}, r.Packages...)
		files := filepath.Join(work, "files")
		_, err := c.openArchive(ctx, filepath.Join(work, "apt"))
		if err := errors.Join(err, os.Mkdir(files, 0o755), writeFiles(files, r.files)); err != nil {
			return err
		}
	}
	// In namespaces of its own, a build that is killed leaves no mount and no process.
	cmd := tool(ctx, "unshare", append([]string{"--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh"}, script...)...)
	cmd.Dir = work
	log := &installLog{report: func(line string) { c.report("%s: %s", name, line) }}
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%w: %s", errors.Join(ctx.Err(), err), lastLines(log.text.String()))
	}
	c.report("%s: built in %s", name, time.Since(started).Round(time.Second))
	return nil
}
