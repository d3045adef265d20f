package cli

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sandbar/client"
	"sandbar/client/wire"
)

const completionTimeout = 5 * time.Second

// shellSafe names mean only themselves to every shell. Others are completed as ids.
var shellSafe = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.:@+-]*$`)

// source gives what may be typed for one argument, each with a tab before its
// description. A nil source stands for a local path.
type source func(ctx context.Context, typed string) []cobra.Completion

// completeArgs has a source for each argument; with repeat, the last goes on.
func completeArgs(repeat bool, sources ...source) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		position := len(args)
		if repeat {
			position = min(position, len(sources)-1)
		}
		switch {
		case position < 0 || position >= len(sources):
			return nil, cobra.ShellCompDirectiveNoFileComp
		case sources[position] == nil:
			return nil, cobra.ShellCompDirectiveDefault
		}
		return sources[position].complete(cmd, args, typed), cobra.ShellCompDirectiveNoFileComp
	}
}

func (s source) complete(cmd *cobra.Command, given []string, typed string) []cobra.Completion {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	return slices.DeleteFunc(s(ctx, typed), func(choice cobra.Completion) bool {
		word, _, _ := strings.Cut(choice, "\t")
		return !strings.HasPrefix(word, typed) || !shellSafe.MatchString(word) || slices.Contains(given, word)
	})
}

func completeFlag(cmd *cobra.Command, flag string, s source) {
	_ = cmd.RegisterFlagCompletionFunc(flag, func(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		return s.complete(cmd, nil, typed), cobra.ShellCompDirectiveNoFileComp
	}) // it fails only if the flag is not defined
}

func words(choices ...string) source {
	return func(context.Context, string) []cobra.Completion { return slices.Clone(choices) }
}

// membersOrNone hides any failure, because a shell that is completing has nowhere to show it.
func (k kind[T]) membersOrNone(ctx context.Context) []member {
	open := client.Connect
	if strings.HasPrefix(k.path, wire.AdminRoot) {
		open = client.ConnectAdmin
	}
	c, err := open()
	if err != nil {
		return nil
	}
	members, _ := k.members(ctx, c)
	return members
}

// choices offers the members in any of these states, or all: by name where that is enough, else by id.
func (k kind[T]) choices(states ...string) source {
	return func(ctx context.Context, typed string) (choices []cobra.Completion) {
		members, uses := k.membersOrNone(ctx), map[string]int{}
		for _, member := range members {
			uses[member.name]++
		}
		for _, member := range members {
			word, state := member.name, member.state
			if uses[word] > 1 || !shellSafe.MatchString(word) || !strings.HasPrefix(word, typed) {
				word = member.id
			}
			if len(states) == 0 || slices.Contains(states, state) {
				choices = append(choices, cobra.CompletionWithDesc(word, printable(state, "")))
			}
		}
		return choices
	}
}

// names offers every member by name.
func (k kind[T]) names() source {
	return func(ctx context.Context, _ string) (choices []cobra.Completion) {
		for _, member := range k.membersOrNone(ctx) {
			choices = append(choices, member.name)
		}
		return choices
	}
}

// completedTemplates is the most that one completion offers. An organization may have very many.
const completedTemplates = 100

// anyTemplate hides any failure, as membersOrNone does.
func anyTemplate(ctx context.Context, typed string) (choices []cobra.Completion) {
	c, err := client.Connect()
	if err != nil {
		return nil
	}
	found, _ := c.FindTemplates(ctx, typed, completedTemplates)
	for _, template := range found {
		choices = append(choices, template.Name)
	}
	return choices
}

var (
	anySandbox = sandboxes.choices()
	anyProfile = egressProfiles.names()
	nothing    = words()
)
