package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"sandbar/client"
	"sandbar/client/wire"
)

// registryPasswordVariable is for a command whose standard input is not free.
const registryPasswordVariable = "SANDBAR_REGISTRY_PASSWORD"

func newImage() *cobra.Command {
	remove := command("rm IMAGE...", "Remove converted images; their sandboxes and snapshots stay", func(cmd *cobra.Command, c *client.Client, args []string) error {
		return forEach(cmd, args, func(reference string) (any, error) {
			return deleted(reference), c.DeleteImage(cmd.Context(), reference)
		})
	}, nothing)
	return plural(group("image", "Manage the OCI images that --image has converted",
		withQuiet(command("ls", "List converted images", imageTable.listing("/v1/images"))), withForce(remove)))
}

var imageTable = table[wire.ImageInfo]{
	[]string{"IMAGE", "DIGEST", "SIZE", "CONVERTED"},
	func(image wire.ImageInfo) []string {
		return []string{image.Reference, fmt.Sprintf("%.*s", shortDigest, image.Digest), sizeText(&image.SizeBytes, 1), localTime(image.ConvertedAt)}
	},
}

// imageOptions name an OCI image for a new sandbox.
type imageOptions struct{ reference, pull, registryUser string }

func (o *imageOptions) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&o.reference, "image", "", "start from this OCI `IMAGE` instead; its first use converts it")
	flags.StringVar(&o.pull, "pull", "", "with --image, `WHEN` to ask its registry: missing (the default) or always")
	flags.StringVar(&o.registryUser, "registry-user", "",
		"with --image, log in as `USER`, with the password from "+registryPasswordVariable+", a prompt or standard input")
	completeFlag(cmd, "image", nothing)
	completeFlag(cmd, "pull", words(wire.PullMissing, wire.PullAlways))
}

// apply puts the image, if there is one, in the place of the request's template.
func (o *imageOptions) apply(cmd *cobra.Command, request *wire.CreateSandboxRequest) (err error) {
	switch flags := cmd.Flags(); {
	case !flags.Changed("image") && o.pull+o.registryUser != "":
		return usageError(cmd, errors.New("--pull and --registry-user need --image"))
	case !flags.Changed("image"):
		return nil
	case o.reference == "":
		return usageError(cmd, errors.New("--image is empty"))
	case flags.Changed("template") || flags.Changed("snapshot"):
		return usageError(cmd, errors.New("give only one of a template, --image and --snapshot"))
	case o.pull != "" && o.pull != wire.PullMissing && o.pull != wire.PullAlways:
		return usageError(cmd, fmt.Errorf("--pull is %q; it must be missing or always", o.pull))
	}
	request.Template, request.Image, request.ImagePull = nil, o.reference, o.pull
	if o.registryUser != "" {
		request.RegistryLogin = &wire.RegistryLogin{Username: o.registryUser}
		request.RegistryLogin.Password, err = registryPassword(cmd, o.registryUser)
	}
	return err
}

func registryPassword(cmd *cobra.Command, user string) (string, error) {
	if password := os.Getenv(registryPasswordVariable); password != "" {
		return password, nil
	}
	password, err := readSecret(cmd, "Registry password for "+user)
	if err != nil {
		return "", fmt.Errorf("read the registry's password: %w", err)
	}
	return password, nil
}

// showConversion returns what prints the progress of a create's image, in the place of spinner.
// That can take minutes, so unlike other progress it is printed also where there is no terminal.
func showConversion(cmd *cobra.Command, spinner *progress) func(wire.OperationStatus) {
	shown := ""
	return func(op wire.OperationStatus) {
		conversion := op.Conversion
		if conversion == nil || conversion.State == "failed" || conversion.Progress == shown { // the command's own error tells of a failure
			return
		}
		if spinner.stop(); shown == "" {
			cmd.PrintErrf("Converting %s in build %s\n", printable(conversion.Image, ""), printable(conversion.BuildID, ""))
		}
		shown = conversion.Progress
		cmd.PrintErrln("  " + printable(shown, ""))
	}
}
