package cli

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"sandbar/client"
	"sandbar/client/wire"
)

const goingBackHelp = `If a failed sandbox would go back to older state, or lose saved memory, this says
so and asks first. With no terminal it refuses, unless --force is given.`

// starter is one run of start or restore, the two commands that can take a
// failed sandbox back to older state.
type starter struct {
	verb                 client.Action
	discardMemory, force bool
	// answers holds what the user was asked, by sandbox id.
	answers map[string]answer
}

// answer is the user's word on going back to the state that was saved at one time.
type answer struct {
	savedAt time.Time
	agreed  bool
}

func newStart() *cobra.Command {
	s := &starter{verb: client.Start}
	cmd := s.command("Boot stopped or failed sandboxes from their disks; wake the others", "stopped", "failed", "suspended", "paused")
	cmd.Flags().BoolVar(&s.discardMemory, "discard-memory", false, "boot from the disk alone, and give up saved memory and processes")
	return cmd
}

func newRestore() *cobra.Command {
	s := &starter{verb: client.Restore}
	return s.command("Run failed or suspended sandboxes from their last saved state, with its memory if it has any", "failed", "suspended")
}

func (s *starter) command(short string, from ...string) *cobra.Command {
	cmd := command(string(s.verb)+" SANDBOX...", short, s.run, sandboxes.choices(from...))
	cmd.Long = short + ".\n\n" + goingBackHelp
	cmd.Flags().BoolVarP(&s.force, "force", "f", false, "do not ask before giving up what a failed sandbox has not saved")
	return cmd
}

func (s *starter) run(cmd *cobra.Command, c *client.Client, references []string) error {
	find := sandboxes.finder(cmd.Context(), c)
	// All questions come first, since the work is done side by side and draws on the terminal.
	if !s.force && canAsk(cmd) {
		if err := s.askAll(cmd, c, find, references); err != nil {
			return err
		}
	}
	return forEach(cmd, references, func(reference string) (any, error) {
		id, err := find(reference)
		if err == nil && !s.force {
			err = s.checkAgreed(cmd, c, id, reference)
		}
		if err != nil {
			return nil, err
		}
		if s.discardMemory {
			_, err = c.StartFromDisk(cmd.Context(), id)
		} else {
			_, err = c.Act(cmd.Context(), id, s.verb)
		}
		if err != nil {
			return nil, withLifecycleAdvice(cmd, c, id, s.verb, err)
		}
		return shown(cmd, c, id)
	})
}

// askAll passes over a sandbox that it cannot read; the work meets that error again, and reports it.
func (s *starter) askAll(cmd *cobra.Command, c *client.Client, find func(string) (string, error), references []string) error {
	s.answers = map[string]answer{}
	for _, reference := range references {
		id, err := find(reference)
		if _, asked := s.answers[id]; asked || err != nil {
			continue
		}
		sandbox, err := c.Sandbox(cmd.Context(), id)
		if loss := s.loss(sandbox); err == nil && loss != "" {
			agreed, err := confirm(cmd, fmt.Sprintf("%s %s.\nGo on?", reference, loss))
			if err != nil {
				return err
			}
			s.answers[id] = answer{s.goesBackTo(sandbox), agreed}
		}
	}
	return nil
}

// checkAgreed reads the sandbox anew, since it may have changed while the user thought.
func (s *starter) checkAgreed(cmd *cobra.Command, c *client.Client, id, reference string) error {
	sandbox, err := c.Sandbox(cmd.Context(), id)
	if err != nil {
		return err
	}
	loss := s.loss(sandbox)
	switch given, asked := s.answers[id]; {
	case asked && !given.agreed:
		return errors.New("left " + reference + " as it is")
	case loss == "" || asked && given.savedAt.Equal(s.goesBackTo(sandbox)):
		return nil
	}
	return advisedError{errors.New(reference + " " + loss), "Nothing was done to it. To go on, add --force."}
}

// loss says what the command would cost a sandbox, in words that follow its name. It is
// "" if nothing is lost that the user has not given up already.
func (s *starter) loss(sandbox wire.Sandbox) string {
	// With nothing saved there is nothing to go back to, and the service refuses.
	if sandbox.State != wire.StateFailed || wire.Value(sandbox.SavedAt).IsZero() {
		return ""
	}
	dropsMemory := sandbox.SavedWithMemory && s.verb == client.Start
	outcome := "boot from that disk"
	if dropsMemory {
		outcome += ", without the saved memory and processes that 'sandbar restore' would continue"
	} else if sandbox.SavedWithMemory {
		outcome = "continue from that memory and disk"
	}
	if sandbox.UnsavedWorkLost {
		outcome += ", and lose all that it did afterwards"
	} else if !dropsMemory || s.discardMemory {
		return ""
	}
	saved := "was last saved"
	if disk := newestSave(sandbox); disk.After(s.goesBackTo(sandbox)) {
		saved = "its memory was last saved"
		outcome += fmt.Sprintf(", including the disk of %s that 'sandbar start' would boot", localTime(disk))
	}
	return fmt.Sprintf("has failed (%s), and %s at %s (%s). It would %s",
		wire.Value(sandbox.FailureCode), saved, localTime(s.goesBackTo(sandbox)), ago(s.goesBackTo(sandbox)), outcome)
}

// goesBackTo is when the state that the command would run was saved.
func (s *starter) goesBackTo(sandbox wire.Sandbox) time.Time {
	if s.verb == client.Start {
		return newestSave(sandbox)
	}
	return wire.Value(sandbox.SavedAt)
}

func newestSave(sandbox wire.Sandbox) time.Time {
	return wire.Value(cmp.Or(sandbox.DiskSavedAt, sandbox.SavedAt))
}
