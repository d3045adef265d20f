package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"sandbar/client"
	"sandbar/client/wire"
	"sandbar/internal/build/dockerfile"
)

type buildOptions struct {
	recipe                       wire.BuildRecipe
	file, target, image, archive string
	registry, registryUser       string
	args, secrets, tags          []string
	memory, disk                 mebibytes
}

func newTemplateBuild() *cobra.Command {
	var o buildOptions
	cmd := command("build NAME[:TAG] [DIR]", "Build a template from DIR's Dockerfile, or from an image", o.run, anyTemplate, nil)
	cmd.Example = `  sandbar template build myapp .
  sandbar template build py --image python:3.12-slim
  sandbar template build app --image-archive app.tar
  sandbar template build web --start 'python3 -m http.server' --ready 'curl -fs localhost:8000'`
	flags := cmd.Flags()
	flags.StringVarP(&o.file, "file", "f", "", "the Dockerfile (default DIR/Dockerfile)")
	flags.StringVar(&o.target, "target", "", "the Dockerfile's stage to build (default the last)")
	flags.StringVar(&o.image, "image", "", "take this OCI image as it is, with no Dockerfile")
	flags.StringVar(&o.archive, "image-archive", "", "take the image from this file of 'docker save', or OCI layout; --image picks one of several")
	flags.StringArrayVar(&o.secrets, "secret", nil, "give RUN --mount a secret, as id=ID,src=FILE or id=ID,env=NAME")
	flags.StringArrayVar(&o.args, "build-arg", nil, "set an ARG, as NAME=VALUE, or as NAME to take it from the environment")
	flags.StringArrayVarP(&o.tags, "tag", "t", nil, "move this tag to the release (default latest)")
	flags.StringVar(&o.recipe.Start, "start", "", "a command that is already running in every sandbox (default the Dockerfile's CMD)")
	flags.StringVar(&o.recipe.Ready, "ready", "", "a command that exits with 0 once that is up (default the Dockerfile's HEALTHCHECK)")
	flags.StringVar(&o.recipe.StartMode, "start-mode", "", "run the start command once in the build, or in each sandbox with its variables: build or sandbox (default build)")
	flags.StringVar(&o.recipe.Restart, "restart", "", "run the start command again when it exits: never, on-failure or always (default never)")
	flags.StringVar(&o.recipe.Systemd, "systemd", "", "boot systemd: off, on, or auto if the image has it (default off)")
	flags.StringVar(&o.recipe.ReadyTimeout, "ready-timeout", "", "how long the ready command may take to pass (default 10m)")
	flags.StringVar(&o.recipe.Timeout, "timeout", "", "how long the build may take (default 1h)")
	flags.BoolVar(&o.recipe.NoCache, "no-cache", false, "run every step again")
	flags.StringSliceVar(&o.recipe.EgressProfiles, "egress", nil, "let the steps reach only these profiles, such as pypi,debian")
	flags.StringVar(&o.registryUser, "registry-user", "", "log in to the image's registry, with the password from "+registryPasswordVariable+", a prompt or standard input")
	flags.StringVar(&o.registry, "registry", "", "the registry that --registry-user is for, if the Dockerfile names several")
	flags.IntVar(&o.recipe.Config.VCPU, "vcpu", 0, "vCPUs of the build, and by default of its sandboxes")
	flags.Var(&o.memory, "memory", "their memory, such as 2g, or in MiB")
	flags.Var(&o.disk, "disk", "their disk, such as 20g, or in MiB")
	completeFlag(cmd, "egress", anyProfile)
	return cmd
}

func (o *buildOptions) run(cmd *cobra.Command, c *client.Client, args []string) (err error) {
	o.recipe.Config.MemoryBytes, o.recipe.Config.DiskBytes = int64(o.memory)*mib, int64(o.disk)*mib
	if o.image+o.archive != "" && (len(args) > 1 || o.file+o.target != "" || len(o.args)+len(o.secrets) > 0) {
		return usageError(cmd, errors.New("--image and --image-archive take no DIR, --file, --target, --build-arg or --secret"))
	}
	if o.registry != "" && o.registryUser == "" {
		return usageError(cmd, errors.New("--registry needs --registry-user"))
	}
	if o.recipe.Secrets, err = readBuildSecrets(o.secrets); err != nil {
		return err
	}
	if o.registryUser != "" {
		password, err := registryPassword(cmd, o.registryUser)
		if err != nil {
			return err
		}
		o.recipe.Login = &wire.RegistryLogin{Registry: o.registry, Username: o.registryUser, Password: password}
	}
	dir := append(args, ".")[1]
	o.file = cmp.Or(o.file, filepath.Join(dir, "Dockerfile"))
	switch {
	case o.archive != "":
		o.recipe.Origin.Archive = &wire.ArchiveOrigin{Image: o.image}
		o.recipe.Origin.Archive.Upload, err = uploadImage(cmd, c, o.archive)
	case o.image != "":
		o.recipe.Origin.Image = &wire.ImageOrigin{Reference: o.image}
	default:
		err = o.useDockerfile(cmd, c, dir)
	}
	if err != nil {
		return err
	}
	build, err := o.build(cmd, c, args[0])
	// Only the build learns that its base has an ONBUILD COPY.
	if err == nil && build.ErrorCode == "failed_precondition" && build.FailedStep != "" && o.recipe.Origin.Dockerfile != nil && o.recipe.Context == "" {
		cmd.PrintErrf("[%s] needs the build context, so the build starts again\n", printable(build.FailedStep, ""))
		if o.recipe.Context, err = uploadContext(cmd, c, dir, o.file); err == nil {
			build, err = o.build(cmd, c, args[0])
		}
	}
	if err != nil {
		return err
	}
	return reportBuild(cmd, build)
}

func (o *buildOptions) build(cmd *cobra.Command, c *client.Client, template string) (wire.BuildInfo, error) {
	started, err := c.StartBuild(cmd.Context(), template, wire.CreateBuildRequest{Recipe: o.recipe, Tags: o.tags})
	if err != nil {
		return started, err
	}
	return awaitBuild(cmd, c, started)
}

// useDockerfile finds the Dockerfile's faults before anything is uploaded.
func (o *buildOptions) useDockerfile(cmd *cobra.Command, c *client.Client, dir string) (err error) {
	file, origin := o.file, &wire.DockerfileOrigin{Target: o.target}
	o.recipe.Origin.Dockerfile = origin
	if origin.Content, err = readText(file); err != nil {
		return advisedError{err, "Name the directory that holds the Dockerfile, or give --file or --image."}
	}
	origin.Args = map[string]string{}
	for _, arg := range o.args {
		name, value, given := strings.Cut(arg, "=")
		if !given {
			value, given = os.LookupEnv(name)
		}
		if given {
			origin.Args[name] = value
		}
	}
	parsed, err := dockerfile.Parse(origin.Content, dockerfile.Options{Args: origin.Args, Target: o.target, Context: "pending"})
	if err != nil || len(parsed.Contexts()) == 0 {
		return err
	}
	o.recipe.Context, err = uploadContext(cmd, c, dir, file)
	return err
}

// awaitBuild prints a build's log until it ends, and cancels it if the command is interrupted.
func awaitBuild(cmd *cobra.Command, c *client.Client, started wire.BuildInfo) (wire.BuildInfo, error) {
	cmd.PrintErrln("Build", started.ID)
	build, err := c.FollowBuild(cmd.Context(), started, func(entry wire.LogEntry) {
		switch entry.Level {
		case "output":
			cmd.PrintErrln("    " + entry.Message)
		case "error": // the command's own error repeats it
		default:
			cmd.PrintErrf("[%s] %s\n", printable(entry.Step, ""), printable(entry.Message, "\n\t"))
		}
	})
	if cmd.Context().Err() != nil {
		ctx, cancel := cleanUpContext(cmd)
		defer cancel()
		return build, errors.Join(context.Cause(cmd.Context()), c.CancelBuild(ctx, started))
	}
	return build, err
}

func reportBuild(cmd *cobra.Command, build wire.BuildInfo) error {
	switch {
	case build.FailedStep != "":
		return fmt.Errorf("the build failed at [%s] %s", build.FailedStep, wire.Value(build.Error))
	case build.Error != nil:
		return errors.New(*build.Error)
	}
	return printResult(cmd, build, build.Template+"@"+wire.Value(build.ContentHash))
}
