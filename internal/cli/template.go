package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"sandbar/internal/client"
)

const templatesPath = "/v1/templates"

// shortDigest is the least that names a release.
const shortDigest = len("sha256:") + 12

func newTemplate() *cobra.Command {
	return plural(group("template", "Build and manage the images that sandboxes start from", newTemplateBuild(),
		command("ls [NAME]", "List templates and their releases", listTemplates, anyTemplate),
		command("tag NAME[:TAG|@DIGEST] TAG", "Point a tag at a release", tagTemplate, anyTemplate),
		withForce(command("rm NAME[:TAG|@DIGEST]...", "Remove templates, tags or releases", removeTemplates, anyTemplate))))
}

func listTemplates(cmd *cobra.Command, c *client.Client, args []string) (err error) {
	templates := make([]record, 1)
	if len(args) == 1 {
		templates[0], err = kind{path: templatesPath}.get(cmd, c, args[0])
	} else {
		templates, err = client.List[record](cmd.Context(), c, templatesPath)
	}
	if err != nil {
		return err
	}
	if wantsJSON(cmd) {
		return printRecords(cmd, templates)
	}
	var rows []record
	for _, template := range templates {
		releases, _ := template["variants"].([]any)
		if len(releases) == 0 {
			rows = append(rows, template)
		}
		for _, release := range releases {
			rows = append(rows, record{"name": template["name"], "release": release})
		}
	}
	digest := column{"RELEASE", func(r record) string { return fmt.Sprintf("%.*s", shortDigest, r.text("release.content_hash")) }}
	return printRecords(cmd, rows, field("NAME", "name"), digest, field("TAGS", "release.tags"),
		size("SIZE", "release.artifact_size_bytes", 1), moment("BUILT", "release.built_at", localTime))
}

// splitReference returns NAME, and "@" and a digest or ":" and a tag if either follows.
func splitReference(reference string) (name, separator, release string) {
	if i := strings.IndexAny(reference, "@:"); i >= 0 {
		return reference[:i], reference[i : i+1], reference[i+1:]
	}
	return reference, "", ""
}

func tagTemplate(cmd *cobra.Command, c *client.Client, args []string) error {
	name, separator, source := splitReference(args[0])
	if separator == "" {
		source = "latest"
	}
	release, err := c.SetTag(cmd.Context(), name, strings.TrimPrefix(args[1], name+":"), source)
	if err != nil {
		return err
	}
	return printResult(cmd, release, name+"@"+release.Digest)
}

func removeTemplates(cmd *cobra.Command, c *client.Client, args []string) error {
	for _, reference := range args {
		if _, separator, release := splitReference(reference); separator != "" && release == "" {
			return usageError(cmd, fmt.Errorf("nothing follows the %q in %s", separator, reference))
		}
	}
	return forEach(cmd, args, func(reference string) (record, error) {
		switch name, separator, release := splitReference(reference); separator {
		case "":
			return deleted(reference), c.DeleteTemplate(cmd.Context(), name)
		case ":":
			return deleted(reference), c.DeleteTag(cmd.Context(), name, release)
		default:
			return deleted(reference), c.RetireRelease(cmd.Context(), name, release)
		}
	})
}
