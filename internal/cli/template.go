package cli

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"sandbar/internal/client"
)

// shortDigest is the least that names a release.
const shortDigest = len("sha256:") + 12

func newTemplate() *cobra.Command {
	template := &cobra.Command{Use: "template", Short: "Build and manage the images that sandboxes start from"}
	template.AddCommand(newTemplateBuild(),
		templateCommand("ls [NAME]", "List templates and their releases", cobra.MaximumNArgs(1), listTemplates),
		templateCommand("tag NAME[:TAG|@DIGEST] TAG", "Point a tag at a release", cobra.ExactArgs(2), tagTemplate),
		templateCommand("rm NAME[:TAG|@DIGEST]", "Remove a template, one tag, or one release", cobra.ExactArgs(1), removeTemplate))
	return template
}

func templateCommand(use, short string, check cobra.PositionalArgs, run func(*cobra.Command, *client.Client, []string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short,
		Args: func(cmd *cobra.Command, args []string) error {
			if err := check(cmd, args); err != nil {
				return usageError(cmd, err)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := connect()
			if err != nil {
				return err
			}
			return run(cmd, c, args)
		},
	}
}

func listTemplates(cmd *cobra.Command, c *client.Client, args []string) (err error) {
	templates := make([]client.Template, 1)
	if len(args) == 1 {
		templates[0], err = c.Template(cmd.Context(), args[0])
	} else {
		templates, err = c.Templates(cmd.Context())
	}
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tRELEASE\tTAGS\tSIZE\tBUILT")
	for _, template := range templates {
		if len(template.Releases) == 0 {
			fmt.Fprintf(table, "%s\t-\t-\t-\t-\n", template.Name)
		}
		for _, release := range template.Releases {
			fmt.Fprintf(table, "%s\t%.*s\t%s\t%d MiB\t%s\n", template.Name, shortDigest, release.Digest,
				cmp.Or(strings.Join(release.Tags, ","), "-"), release.Bytes>>20, release.BuiltAt.Local().Format(time.DateTime))
		}
	}
	return table.Flush()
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
	if err == nil {
		fmt.Fprintf(cmd.OutOrStdout(), "%s@%s\n", name, release.Digest)
	}
	return err
}

func removeTemplate(cmd *cobra.Command, c *client.Client, args []string) error {
	switch name, separator, release := splitReference(args[0]); {
	case separator == "":
		return c.DeleteTemplate(cmd.Context(), name)
	case release == "":
		return usageError(cmd, fmt.Errorf("nothing follows the %q in %s", separator, args[0]))
	case separator == ":":
		return c.DeleteTag(cmd.Context(), name, release)
	default:
		return c.RetireRelease(cmd.Context(), name, release)
	}
}
