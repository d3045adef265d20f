package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sandbar/client"
	"sandbar/client/wire"
)

const (
	createGrace   = 10 * time.Second
	deleteTimeout = 30 * time.Second
)

// sandboxOptions describe a new sandbox, for create and run.
type sandboxOptions struct {
	request            wire.CreateSandboxRequest
	template, snapshot string
	image              imageOptions
	labels             []string
	shape              shapeOptions
	maxLifetime        duration
	egress             egressOptions
}

func (o *sandboxOptions) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&o.template, "template", "t", "base", "the `TEMPLATE` to start from, as NAME or NAME:TAG")
	o.image.addFlags(cmd)
	flags.StringVar(&o.snapshot, "snapshot", "", "start from this `SNAPSHOT` instead")
	flags.BoolVar(&o.request.DiscardMemory, "discard-memory", false, "with --snapshot, boot from its disk alone, which allows another size")
	flags.StringVar(&o.request.Name, "name", "", "a `NAME` to call the sandbox by")
	flags.StringArrayVarP(&o.labels, "label", "l", nil, "set metadata, as `KEY=VALUE`; may be repeated")
	o.shape.addFlags(flags)
	flags.Var(&o.maxLifetime, "max-lifetime", "delete the sandbox once it has run for this long in all")
	o.egress.addFlags(cmd)
	completeFlag(cmd, "template", anyTemplate)
	completeFlag(cmd, "snapshot", snapshots.choices("ready"))
}

// shapeOptions give a sandbox's size. Zero leaves a value to the template.
type shapeOptions struct {
	vcpu         int
	memory, disk mebibytes
}

func (o *shapeOptions) addFlags(flags *pflag.FlagSet) {
	flags.IntVar(&o.vcpu, "vcpu", 0, "virtual processors (default the template's)")
	flags.VarP(&o.memory, "memory", "m", "memory, such as 2g, or in MiB (default the template's)")
	flags.Var(&o.disk, "disk", "disk, such as 20g, or in MiB (default the template's)")
}

func (o *shapeOptions) request() wire.ResourcesRequest {
	return wire.ResourcesRequest{VCPU: wire.OrNil(o.vcpu), MemoryMiB: wire.OrNil(int(o.memory)), DiskMiB: wire.OrNil(int(o.disk))}
}

// complete fills in the request from the flags, the files that they name, and the service.
func (o *sandboxOptions) complete(cmd *cobra.Command, c *client.Client) (err error) {
	if strings.HasPrefix(o.template, "-") {
		return usageError(cmd, fmt.Errorf("-t means --template here, and %q is not one; for a terminal: sandbar run --tty bash", o.template))
	}
	if o.request.NetworkPolicy, err = o.egress.policy(cmd); err != nil {
		return err
	}
	o.request.Template, o.request.Resources, o.request.MaxLifetime = wire.OrNil(o.template), o.shape.request(), o.maxLifetime.orNil()
	o.request.EgressProfiles, o.request.Metadata = o.egress.profiles, wire.Metadata{}
	for _, label := range o.labels {
		key, value, _ := strings.Cut(label, "=")
		o.request.Metadata[key] = wire.String(value)
	}
	if err := o.image.apply(cmd, &o.request); err != nil {
		return err
	}
	if cmd.Flags().Changed("snapshot") {
		if cmd.Flags().Changed("template") {
			return usageError(cmd, errors.New("give a template or --snapshot, not both"))
		}
		o.request.Template = nil
		if o.request.SnapshotID, err = snapshots.find(cmd, c, o.snapshot); err != nil {
			return err
		}
	}
	if o.request.Name == "" {
		return nil
	}
	taken, err := takenNames(cmd, c)
	if holder := taken[o.request.Name]; holder != "" {
		return nameTaken(o.request.Name, holder)
	}
	return err
}

// takenNames maps names to ids. The service allows duplicate names, but the CLI could
// not then tell which sandbox a name means.
func takenNames(cmd *cobra.Command, c *client.Client) (map[string]string, error) {
	all, err := c.Sandboxes(cmd.Context())
	taken := map[string]string{}
	for _, sandbox := range all {
		taken[wire.Value(sandbox.Name)] = sandbox.ID
	}
	return taken, err
}

func nameTaken(name, holder string) error {
	return advisedError{fmt.Errorf("the name %q is taken by %s", name, holder), "Choose another --name, or first: sandbar rm " + holder}
}

// create returns once the sandbox runs. It also returns the id of one that was accepted and then failed.
func (o *sandboxOptions) create(cmd *cobra.Command, c *client.Client) (id string, err error) {
	if err := o.complete(cmd, c); err != nil {
		return "", err
	}
	origin := cmp.Or(o.snapshot, o.request.Image, o.template)
	spinner := startProgress(cmd, "creating a sandbox from "+origin)
	defer spinner.stop()
	// A request in flight outlives a signal for a while: only its answer tells us what to delete.
	lingering, cancel := context.WithCancel(context.WithoutCancel(cmd.Context()))
	defer cancel()
	defer context.AfterFunc(cmd.Context(), func() { time.AfterFunc(createGrace, cancel) })()
	accepted, err := c.BeginCreate(lingering, o.request)
	if err == nil && o.request.Image != "" {
		_, err = c.Watch(cmd.Context(), accepted, showConversion(cmd, spinner))
	} else if err == nil {
		_, err = c.Wait(cmd.Context(), accepted)
	}
	if code := client.Code(err); o.request.Template != nil && client.Status(err) == 0 && (code == wire.CodeNotFound || code == wire.CodeFailedPrecondition) {
		err = advisedError{err, "Check --template; 'sandbar template ls' lists them, and the built-in one is 'base'. For an OCI image, use --image."}
	}
	if err != nil {
		err = fmt.Errorf("create a sandbox from %q: %w", origin, err)
	}
	return accepted.SandboxID, err
}

// discard deletes a sandbox. It only warns if it fails, so that the exit code stays the command's.
func discard(cmd *cobra.Command, c *client.Client, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(cmd.Context()), deleteTimeout)
	defer cancel()
	if err := c.Delete(ctx, id); err != nil && client.Code(err) != wire.CodeNotFound {
		warn(cmd, "delete %s: %v\nTry again with: sandbar rm %[1]s", id, err)
	}
}

func newCreate() *cobra.Command {
	var (
		box         sandboxOptions
		env         envOptions
		idleFile    string
		idleTimeout duration
	)
	cmd := command("create [TEMPLATE]", "Create a sandbox, and print its id", func(cmd *cobra.Command, c *client.Client, args []string) (err error) {
		if len(args) > 0 {
			if cmd.Flags().Changed("template") {
				return usageError(cmd, errors.New("the template is given twice; to name the sandbox use --name"))
			}
			_ = cmd.Flags().Set("template", args[0]) // any text will do
		}
		if box.request.Env, err = env.read(cmd); err != nil {
			return usageError(cmd, err)
		}
		if box.request.AutoLifecycle, err = readIdlePolicy(idleFile); err != nil {
			return err
		}
		box.request.IdleTimeout = idleTimeout.orNil()
		id, err := box.create(cmd, c)
		switch {
		case client.Code(err) == wire.CodeRuntimeFailure:
			return advisedError{err, fmt.Sprintf("It is kept so that you can read 'sandbar logs %s'.", id)}
		case err != nil && id != "":
			discard(cmd, c, id)
			fallthrough
		case err != nil:
			return err
		}
		created, err := shown(cmd, c, id)
		return cmp.Or(err, printResult(cmd, created, id))
	}, anyTemplate)
	cmd.Long = `Create a sandbox, wait until it runs, and print its id.

It can reach no network unless its template, --egress, --allow or --policy says
so. By default it is suspended after 6 idle hours, and stays until 'sandbar rm'.`
	cmd.Example = `  sandbar create --name web
  sandbar create myapp:v2 --memory 2g --env-file .env --idle-timeout 15m
  sandbar create --image node:22
  sandbar create --egress pypi,github --allow api.example.com
  sandbar create --snapshot before-upgrade`
	box.addFlags(cmd)
	flags := cmd.Flags()
	env.addFlags(flags)
	flags.Var(&idleTimeout, "idle-timeout", "suspend it after this long without use; the next use wakes it")
	flags.StringVar(&box.request.IdleAction, "idle-action", "", "the `ACTION` at that time: suspend (the default) or delete")
	flags.StringVar(&idleFile, "idle-policy", "", "the full idle policy instead, from a JSON or YAML `FILE`")
	flags.StringVar(&box.request.DiskSaveInterval, "disk-save-interval", "", "save what it writes within this `TIME`, such as 30s or 5m, or off (default the service's)")
	flags.StringVar(&box.request.OnHostLoss, "on-host-loss", "", "the `ACTION` if its host is lost: fail (the default), or restart from its newest disk")
	completeFlag(cmd, "on-host-loss", words(wire.OnHostLossFail, wire.OnHostLossRestart))
	completeFlag(cmd, "idle-action", words("suspend", "delete"))
	return cmd
}
