package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"sandbar/client"
	"sandbar/client/wire"
)

var sandboxTable = table[wire.Sandbox]{
	[]string{"ID", "NAME", "STATE", "TEMPLATE", "VCPU", "MEMORY", "CREATED", "SAVED"},
	func(s wire.Sandbox) []string {
		return []string{
			s.ID, wire.Value(s.Name), stateText(s), wire.Value(s.Template), countText(s.Allocated.VCPU),
			sizeText(s.Allocated.MemoryMiB, mib), ago(s.CreatedAt), ago(newestSave(s)),
		}
	},
}

// stateText adds why a sandbox has failed, or is being moved.
func stateText(s wire.Sandbox) string {
	why := wire.Value(s.FailureCode)
	if why == "" && s.State == "migrating" {
		why = wire.Value(s.Notice).Reason
	}
	if why == "" {
		return s.State
	}
	return s.State + " (" + why + ")"
}

var sandboxStates = []string{
	"running", "paused", "suspended", "stopped", "failed",
	"creating", "starting", "pausing", "resuming", "suspending", "restoring", "stopping", "migrating", "deleting",
}

// shown fetches a sandbox only if --json will print it.
func shown(cmd *cobra.Command, c *client.Client, id string) (any, error) {
	if !wantsJSON(cmd) {
		return nil, nil
	}
	return sandboxes.get(cmd, c, id)
}

func newList() *cobra.Command {
	var states, labels []string
	cmd := command("ls", "List sandboxes, newest first", func(cmd *cobra.Command, c *client.Client, _ []string) error {
		for _, state := range states {
			if !slices.Contains(sandboxStates, state) {
				return usageError(cmd, fmt.Errorf("%q is not a state; they are %s", state, strings.Join(sandboxStates, ", ")))
			}
		}
		all, err := client.List[object[wire.Sandbox]](cmd.Context(), c, sandboxes.path+"?limit=1000")
		if err != nil {
			return err
		}
		return sandboxTable.printAll(cmd, slices.DeleteFunc(all, func(s object[wire.Sandbox]) bool {
			return len(states) > 0 && !slices.Contains(states, s.value.State) || !hasLabels(s.value.Metadata, labels)
		}))
	})
	cmd.Aliases = append(cmd.Aliases, "ps")
	cmd.Example = "  sandbar ls --state running,paused\n  sandbar rm $(sandbar ls -q --label job=42)"
	flags := cmd.Flags()
	flags.StringSliceVar(&states, "state", nil, "only those in this `STATE`")
	flags.StringArrayVarP(&labels, "label", "l", nil, "only those with this metadata, as `KEY[=VALUE]`; may be repeated")
	flags.BoolP("all", "a", true, "as in docker; every state is listed anyway")
	flags.Lookup("all").Hidden = true
	completeFlag(cmd, "state", words(sandboxStates...))
	return withQuiet(cmd)
}

func hasLabels(metadata wire.Metadata, labels []string) bool {
	return !slices.ContainsFunc(labels, func(label string) bool {
		key, wanted, exact := strings.Cut(label, "=")
		value := metadata.Get(key)
		return value == nil || exact && fmt.Sprint(value) != wanted
	})
}

func newRemove() *cobra.Command {
	return withForce(command("rm SANDBOX...", "Delete sandboxes, in any state; their snapshots stay",
		sandboxes.each(func(cmd *cobra.Command, c *client.Client, id string) (any, error) {
			return deleted(id), c.Delete(cmd.Context(), id)
		}), anySandbox))
}

func newFork() *cobra.Command {
	var count int
	req := wire.ForkRequest{Count: &count}
	var name string
	cmd := command("fork SANDBOX", "Copy a sandbox with its running processes, and print the copies' ids",
		sandboxes.one(func(cmd *cobra.Command, c *client.Client, id string, _ []string) (err error) {
			if count < 1 || count > maxForks {
				return usageError(cmd, fmt.Errorf("--count must be from 1 to %d", maxForks))
			}
			if req.Names, err = forkNames(cmd, c, id, name, count); err != nil {
				return err
			}
			progress := startProgress(cmd, "forking")
			ids, err := c.Fork(cmd.Context(), id, req)
			if progress.stop(); err != nil && len(ids) > 0 {
				return advisedError{err, "These copies may exist: " + strings.Join(ids, " ")}
			}
			copies := make([]any, len(ids))
			for i := 0; i < len(ids) && err == nil; i++ {
				copies[i], err = shown(cmd, c, ids[i])
			}
			if err != nil {
				return err
			}
			return printResult(cmd, copies, ids...)
		}), anySandbox)
	cmd.Long = cmd.Short + ".\n\nCopies of a sandbox called web are called web-1, web-2 and so on."
	cmd.Flags().IntVarP(&count, "count", "n", 1, "how many copies, up to 100")
	cmd.Flags().StringVar(&name, "name", "", "the copy's `NAME`; several are numbered")
	cmd.Flags().BoolVar(&req.DiskOnly, "disk-only", false, "copy the disk alone, and boot the copies")
	return cmd
}

const maxForks = 100

// forkNames keeps the copies from sharing their parent's name.
func forkNames(cmd *cobra.Command, c *client.Client, parentID, name string, count int) (names []string, err error) {
	parent, err := c.Sandbox(cmd.Context(), parentID)
	stem := cmp.Or(name, wire.Value(parent.Name))
	if err != nil || stem == "" {
		return nil, err
	}
	taken, err := takenNames(cmd, c)
	if name != "" && count == 1 {
		if taken[name] != "" {
			return nil, nameTaken(name, taken[name])
		}
		return []string{name}, err
	}
	for number := 1; len(names) < count; number++ {
		if candidate := fmt.Sprintf("%s-%d", stem, number); taken[candidate] == "" {
			names = append(names, candidate)
		}
	}
	return names, err
}

func newLogs() *cobra.Command {
	cmd := command("logs SANDBOX", "Print the end of a sandbox's console: its boot, and any crash",
		sandboxes.one(func(cmd *cobra.Command, c *client.Client, id string, _ []string) error {
			console, err := c.Console(cmd.Context(), id)
			if err != nil {
				return err
			}
			text := strings.ReplaceAll(console, "\r\n", "\n")
			if wantsJSON(cmd) {
				return printJSON(cmd, logsResult{SandboxID: id, Console: text})
			}
			if text == "" {
				warn(cmd, "the console is empty; the output of commands does not go there")
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), printable(text, "\n\t"))
			return err
		}), anySandbox)
	cmd.Long = cmd.Short + ".\n\nThe output of commands is not there; redirect that of 'exec --detach' to a file."
	return cmd
}
