// Package templates embeds the recipes of the built-in templates.
//
// Each directory is one template; README.md describes its files.
package templates

import "embed"

// Recipes holds NAME/recipe.yaml, NAME/setup.sh and NAME/files for each template.
// The patterns leave out what Python and its tools write beside the source.
//
//go:embed */recipe.yaml */setup.sh */files/opt/*/*.py */files/opt/*/*.sh
var Recipes embed.FS
