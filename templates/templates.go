// Package templates embeds the recipes of the built-in templates.
//
// Each directory is one template: recipe.yaml lists its Debian packages and its
// defaults, and setup.sh runs as root in its file system once they are installed.
package templates

import "embed"

// Recipes holds NAME/recipe.yaml and NAME/setup.sh for each template.
//
//go:embed */recipe.yaml */setup.sh
var Recipes embed.FS
