package image

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"go.yaml.in/yaml/v3"

	"sandbar/templates"
)

// Defaults are what a template's commands start with.
type Defaults struct {
	User    string            `yaml:"user"`
	Workdir string            `yaml:"workdir"`
	Env     map[string]string `yaml:"env"`
}

type recipe struct {
	Defaults `yaml:",inline"`

	Packages []string `yaml:"packages"`

	setup string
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
	return parsed, nil
}
