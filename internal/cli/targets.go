package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"sandbar/internal/client"
)

const targetsAtOnce = 8

// kind is a collection whose members users name by name or by the start of their id.
type kind struct {
	noun, path string
	// nameField holds a member's name, and idPrefix begins a whole id. Either may be empty.
	nameField, idPrefix string
	// lister is the command that shows them.
	lister string
}

var (
	sandboxes = kind{"sandbox", "/v1/sandboxes", "name", "sbx_", "sandbar ls"}
	snapshots = kind{"snapshot", "/v1/snapshots", "label", "snap_", "sandbar snapshot ls"}
)

func (k kind) pathOf(id string) string { return k.path + "/" + url.PathEscape(id) }

func (k kind) named(r record) client.Named {
	return client.Named{ID: r.id(), Name: r.text(k.nameField)}
}

// finder returns a function from a reference to an id, which lists the collection once at most.
func (k kind) finder(ctx context.Context, c *client.Client) func(string) (string, error) {
	list := sync.OnceValues(func() ([]record, error) { return client.List[record](ctx, c, k.path+"?limit=1000") })
	return func(reference string) (string, error) {
		if k.idPrefix != "" && client.IsWholeID(k.idPrefix, reference) {
			return reference, nil
		}
		members, err := list()
		if err != nil {
			return "", err
		}
		found, err := client.Match(k.noun, reference, members, k.named)
		switch {
		case isAbsent(err):
			return "", advisedError{err, fmt.Sprintf("'%s' lists them.", k.lister)}
		case err != nil:
			return "", advisedError{err, "Give the id, or enough of its start to tell them apart."}
		}
		return found.id(), nil
	}
}

func (k kind) find(cmd *cobra.Command, c *client.Client, reference string) (string, error) {
	return k.finder(cmd.Context(), c)(reference)
}

// one returns the action that finds the member which the first argument names,
// and runs do with its id and the other arguments.
func (k kind) one(do func(cmd *cobra.Command, c *client.Client, id string, args []string) error) action {
	return func(cmd *cobra.Command, c *client.Client, args []string) error {
		id, err := k.find(cmd, c, args[0])
		if err != nil {
			return err
		}
		return withWakeAdvice(do(cmd, c, id, args[1:]), args[0])
	}
}

// each returns the action that does something to every member that its arguments name.
func (k kind) each(do func(cmd *cobra.Command, c *client.Client, id string) (record, error)) action {
	return func(cmd *cobra.Command, c *client.Client, args []string) error {
		find := k.finder(cmd.Context(), c)
		return forEach(cmd, args, func(reference string) (record, error) {
			id, err := find(reference)
			if err != nil {
				return nil, err
			}
			return do(cmd, c, id)
		})
	}
}

// forEach works on several targets at once, and goes on after a failure. It
// echoes those that succeeded, or with --json prints their records.
func forEach(cmd *cobra.Command, targets []string, do func(string) (record, error)) error {
	results, failures := make([]record, len(targets)), make([]error, len(targets))
	progress := startProgress(cmd, cmd.Name()+" "+strings.Join(targets, " "))
	var workers errgroup.Group
	workers.SetLimit(targetsAtOnce)
	for i, target := range targets {
		workers.Go(func() error {
			results[i], failures[i] = do(target)
			return nil
		})
	}
	_ = workers.Wait()
	progress.stop()

	var failed error
	records, succeeded, said := []record{}, []string{}, map[string]bool{}
	ignoreAbsent, _ := cmd.Flags().GetBool("force")
	for i, err := range failures {
		switch {
		case err == nil:
			records, succeeded = append(records, results[i]), append(succeeded, targets[i])
		case ignoreAbsent && cmd.Name() == "rm" && isAbsent(err):
		case cmd.Context().Err() != nil:
			failed = advisedError{context.Cause(cmd.Context()), "What the service had accepted goes on."}
		case !said[err.Error()]: // a bad key fails them all alike
			said[err.Error()], failed = true, cmp.Or[error](failed, &exitError{code: 1})
			if _, named := errors.AsType[*client.MatchError](err); !named && len(targets) > 1 {
				err = fmt.Errorf("%s: %w", targets[i], err)
			}
			report(cmd, err)
		}
	}
	return cmp.Or(printResult(cmd, records, succeeded...), failed)
}

func isAbsent(err error) bool {
	mismatch, ok := errors.AsType[*client.MatchError](err)
	return ok && len(mismatch.Candidates) == 0 || client.Code(err) == client.CodeNotFound
}

func deleted(id string) record { return record{"id": id, "deleted": true} }

// remove is for each, where deleting takes no operation.
func (k kind) remove(cmd *cobra.Command, c *client.Client, id string) (record, error) {
	_, err := request(cmd, c, http.MethodDelete, k.pathOf(id), nil)
	return deleted(id), err
}

func (k kind) get(cmd *cobra.Command, c *client.Client, id string) (record, error) {
	return request(cmd, c, http.MethodGet, k.pathOf(id), nil)
}

// inspect is the action that prints members as JSON, asked or not.
func (k kind) inspect(cmd *cobra.Command, c *client.Client, args []string) error {
	if err := cmd.Flags().Set("json", "true"); err != nil {
		return err
	}
	return k.each(k.get)(cmd, c, args)
}

func withForce(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolP("force", "f", false, "do not fail on one that does not exist")
	return cmd
}
