package image

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"sandbar/templates"
)

// Defaults are what a template's commands start with.
type Defaults struct {
	User    string            `yaml:"user"`
	Workdir string            `yaml:"workdir"`
	Env     map[string]string `yaml:"env"`
	// Start runs after each boot, and Ready until it succeeds. They are left out
	// of hashes when unset.
	Start []string `json:",omitempty" yaml:"start"`
	Ready []string `json:",omitempty" yaml:"ready"`
}

type recipe struct {
	Defaults `yaml:",inline"`

	// From names the built-in template whose file system and defaults this one extends.
	From     string   `yaml:"from"`
	Packages []string `yaml:"packages"`

	setup  string
	parent *recipe
	files  map[string]string // by path in the guest
}

// Builtins returns the names of the built-in templates, sorted.
func Builtins() []string {
	dirs, _ := templates.Recipes.ReadDir(".") // an embedded root always reads
	names := make([]string, len(dirs))
	for i, dir := range dirs {
		names[i] = dir.Name()
	}
	return names
}

func readRecipe(name string) (recipe, error) {
	if !slices.Contains(Builtins(), name) {
		return recipe{}, fmt.Errorf("no built-in template is named %q (there are %q): %w", name, Builtins(), fs.ErrNotExist)
	}
	text, textErr := templates.Recipes.ReadFile(path.Join(name, "recipe.yaml"))
	setup, setupErr := templates.Recipes.ReadFile(path.Join(name, "setup.sh"))
	parsed := recipe{setup: string(setup)}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := errors.Join(textErr, setupErr, decoder.Decode(&parsed)); err != nil {
		return recipe{}, fmt.Errorf("read the recipe of %s: %w", name, err)
	}
	if parsed.From == "" {
		return parsed, nil
	}
	if err := parsed.inherit(name); err != nil {
		return recipe{}, fmt.Errorf("read the recipe of %s: %w", name, err)
	}
	return parsed, nil
}

// inherit completes a recipe that extends another.
func (r *recipe) inherit(name string) error {
	parent, err := readRecipe(r.From)
	if err != nil {
		return err
	}
	if parent.From != "" {
		return fmt.Errorf("it extends %s, which itself extends %s", r.From, parent.From)
	}
	env := map[string]string{}
	maps.Copy(env, parent.Env)
	maps.Copy(env, r.Env)
	r.User, r.Workdir, r.Env = cmp.Or(r.User, parent.User), cmp.Or(r.Workdir, parent.Workdir), env
	r.parent, r.files = &parent, map[string]string{}
	return fs.WalkDir(templates.Recipes, name, func(file string, entry fs.DirEntry, err error) error {
		inGuest, isFile := strings.CutPrefix(file, name+"/files/")
		if err != nil || !isFile || entry.IsDir() {
			return err
		}
		content, err := templates.Recipes.ReadFile(file)
		r.files[inGuest] = string(content)
		return err
	})
}
