package cli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"sandbar/client"
	"sandbar/client/wire"
)

// abandonedAfter deletes the sandbox if we are killed before we can. An open
// stream counts as activity, so this never cuts a command short.
const abandonedAfter = 10 * time.Minute

// userShell starts no login shell, whose profile would replace the template's PATH.
var userShell = client.Shell(`command -v bash >/dev/null && exec bash; exec sh`).Command

func newRun() *cobra.Command {
	var box sandboxOptions
	p := process{disposable: true}
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command in a new sandbox, then delete the sandbox",
		Long:  "Run a command in a new sandbox, stream its output, and delete the sandbox, also\nafter Ctrl-C.\n\n" + processHelp,
		Example: `  sandbar run -- python3 -c 'print(6 * 7)'
  sandbar run -e NAME=world --timeout 30s -- sh -c 'echo "hello $NAME"'
  sandbar run --egress pypi -- python3 - < script.py
  sandbar run --image python:3.12-slim -- python --version
  sandbar run --tty bash`,
		DisableFlagsInUseLine: true,
		ValidArgsFunction:     cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, argv []string) error {
			if len(argv) == 0 && p.interactive && cmd.Flags().Changed("template") {
				return usageError(cmd, errors.New("-t means --template here; for a terminal: sandbar run --tty bash"))
			}
			if len(argv) == 0 {
				return usageError(cmd, errors.New("no command given, as in: sandbar run -- echo hello"))
			}
			typed := p.interactive && isTerminal(cmd.InOrStdin())
			// Docker's "run -it IMAGE bash" reads here as -i -t TEMPLATE, and means a terminal.
			if flags := cmd.Flags(); typed && flags.Changed("template") && !flags.Changed("tty") {
				p.tty = isTerminal(cmd.OutOrStdout()) && !wantsJSON(cmd)
			}
			if err := p.prepare(cmd, argv); err != nil {
				return usageError(cmd, err)
			}
			if typed && !p.tty {
				warn(cmd, "the command reads what you type, up to Ctrl-D, but has no terminal; for a shell's prompt add --tty")
			}
			c, err := connect()
			if err != nil {
				return err
			}
			box.request.IdleTimeout, box.request.IdleAction = new(wire.Duration(abandonedAfter)), "delete"
			id, err := box.create(cmd, c)
			if id != "" {
				defer discard(cmd, c, id)
			}
			if err != nil {
				return err
			}
			return p.run(cmd, c, id)
		},
	}
	box.addFlags(cmd)
	p.addCommandFlags(cmd, "")
	cmd.Flags().Bool("rm", true, "as in docker; the sandbox is always deleted")
	cmd.Flags().Lookup("rm").Hidden = true
	return asProcess(cmd)
}

func newExec() *cobra.Command {
	var p process
	cmd := command("exec SANDBOX COMMAND [ARG...]", "Run a command in a sandbox", func(cmd *cobra.Command, c *client.Client, args []string) error {
		// Flags may also follow the sandbox, as with kubectl.
		if err := cmd.Flags().Parse(args[1:]); err != nil {
			return usageError(cmd, err)
		}
		if help, _ := cmd.Flags().GetBool("help"); help {
			return cmd.Help()
		}
		if cmd.Flags().NArg() == 0 {
			return checkArgs(cmd, args[:1])
		}
		return p.runIn(cmd, c, args[0], cmd.Flags().Args())
	}, anySandbox, nothing)
	cmd.Long = "Run a command in a sandbox and stream its output.\n\n" + processHelp
	cmd.Example = `  sandbar exec web ls -l /tmp
  tar -c src | sandbar exec web tar -x
  sandbar exec -d web python3 -m http.server 8000
  sandbar exec -it web python3`
	p.addCommandFlags(cmd, "t")
	cmd.Flags().BoolVarP(&p.detach, "detach", "d", false, "leave the command running, and print its process id")
	return asProcess(cmd)
}

func newShell() *cobra.Command {
	var p process
	cmd := command("shell SANDBOX", "Open a terminal in a sandbox", func(cmd *cobra.Command, c *client.Client, args []string) error {
		p.tty = isTerminal(cmd.InOrStdin())
		return p.runIn(cmd, c, args[0], userShell)
	}, anySandbox)
	cmd.Long = `Open a terminal in a sandbox, with bash or else sh. Piped input runs as a script.

Leave with 'exit' or Ctrl-D; or, if the sandbox does not answer, with Enter ~ .
For a shell in a throwaway sandbox: sandbar run --tty bash`
	cmd.SuggestFor = []string{"ssh", "attach"}
	p.addFlags(cmd)
	return asProcess(cmd)
}

func (p *process) runIn(cmd *cobra.Command, c *client.Client, reference string, argv []string) error {
	if err := p.prepare(cmd, argv); err != nil {
		return usageError(cmd, err)
	}
	id, err := sandboxes.find(cmd, c, reference)
	if err != nil {
		return err
	}
	return withWakeAdvice(p.run(cmd, c, id), reference)
}
