package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"sandbar/client"
	"sandbar/client/wire"
)

// The metadata that marks a sandbox as an agent's.
const (
	workspaceKey = "mcp_workspace"
	networkKey   = "mcp_network"
)

// target is the argument that every tool on one sandbox has.
type target struct {
	SandboxID string `json:"sandbox_id" jsonschema:"from create_sandbox or list_sandboxes"`
}

type createArguments struct {
	Name     string            `json:"name,omitempty" jsonschema:"a label that list_sandboxes shows"`
	Template string            `json:"template,omitempty" jsonschema:"what is installed; leave it out unless the user names one"`
	Image    string            `json:"image,omitempty" jsonschema:"an OCI image such as node:22, in place of a template; its first use can take minutes, and it has no run_code"`
	Env      map[string]string `json:"env,omitempty" jsonschema:"environment variables of all its commands and code"`
}

// sandboxList and sandboxView are what the tools tell the agent.
type sandboxList struct {
	Sandboxes []sandboxView `json:"sandboxes"`
}

type sandboxView struct {
	SandboxID   string    `json:"sandbox_id"`
	Name        string    `json:"name,omitempty"`
	State       string    `json:"state"`
	Template    string    `json:"template"`
	CreatedAt   time.Time `json:"created_at"`
	Checkpoints []string  `json:"checkpoints,omitempty"`
	Note        string    `json:"note,omitempty"`
}

func viewOf(box wire.Sandbox) sandboxView {
	return sandboxView{
		SandboxID: box.ID, Name: wire.Value(box.Name), State: box.State, Template: wire.Value(box.Template), CreatedAt: box.CreatedAt, Note: whatIsLeft(box),
	}
}

// whatIsLeft tells the agent what is saved of a sandbox that will not wake by itself, and is "" for any other.
// No tool starts one, so only the user or a rollback can take it back to older state.
func whatIsLeft(box wire.Sandbox) string {
	switch {
	case box.State != wire.StateFailed && box.State != wire.StateStopped:
		return ""
	case wire.Value(box.SavedAt).IsZero():
		return "None of its state was saved."
	case box.UnsavedWorkLost && wire.Value(box.DiskSavedAt).After(*box.SavedAt):
		return fmt.Sprintf("Its files were last saved at %s, and what it did after that is not saved. The user can boot it with them: sandbar start %s",
			box.DiskSavedAt.UTC().Format(time.RFC3339), box.ID)
	case box.UnsavedWorkLost:
		return fmt.Sprintf("It was last saved at %s, and what it did after that is not saved. The user can take it back to that state: sandbar restore %s",
			box.SavedAt.UTC().Format(time.RFC3339), box.ID)
	}
	return "Its processes have ended, but its files are saved. The user can boot it with them: sandbar start " + box.ID
}

func (s *server) addSandboxTools(protocol *sdk.Server) {
	addTool(protocol, "create_sandbox", "Create a sandbox", effect{},
		fmt.Sprintf("Start an isolated Linux virtual machine, by default from the template %s, and return its sandbox_id. "+
			"Reuse it for the whole task. %s", s.Template, s.network.describe()), s.createSandbox)
	addTool(protocol, "list_sandboxes", "List sandboxes", effect{readOnly: true, idempotent: true},
		"List the sandboxes made through these tools, newest first, with their checkpoints. A suspended one wakes when it is used.", s.listSandboxes)
	addTool(protocol, "delete_sandbox", "Delete a sandbox", effect{destructive: true, idempotent: true},
		"Delete a sandbox with all its files, processes and checkpoints. This cannot be undone.", s.deleteSandbox)
}

func (s *server) createSandbox(ctx context.Context, args createArguments) (*sdk.CallToolResult, error) {
	var err error
	switch {
	case args.Image != "" && args.Template != "":
		err = errors.New("give a template or an image, not both")
	case args.Image != "":
		err = s.checkImage(args.Image)
	default:
		args.Template = cmp.Or(args.Template, s.Template)
		err = s.checkTemplate(ctx, args.Template)
	}
	if err != nil {
		return nil, err
	}
	accepted, err := s.beginCreate(ctx, args)
	if err != nil {
		return nil, err
	}
	var box wire.Sandbox
	if _, err = s.client.Wait(ctx, accepted); err == nil {
		box, err = s.client.Sandbox(ctx, accepted.SandboxID)
	}
	if err != nil {
		// The agent will never learn its id.
		ctx, cancel := cleanUpContext(ctx)
		defer cancel()
		if _, err := s.client.BeginDelete(ctx, accepted.SandboxID); err != nil && client.Code(err) != wire.CodeNotFound {
			slog.Warn("cannot delete a sandbox that did not start", "sandbox_id", accepted.SandboxID, "error", err)
		}
		return nil, err
	}
	view := viewOf(box)
	view.Note = s.network.describe()
	return jsonResult(view)
}

// suggestedTemplates is how many templates an error names at most.
const suggestedTemplates = 30

// checkTemplate names some choices, and spares the agent minutes of retries.
func (s *server) checkTemplate(ctx context.Context, reference string) error {
	name, _, _ := strings.Cut(strings.ReplaceAll(reference, "@", ":"), ":")
	problem := fmt.Sprintf("there is no template %q", name)
	switch template, err := s.client.Template(ctx, name); {
	case err == nil && isPreparing(template):
		problem = fmt.Sprintf("the template %q is still being prepared, which takes a new service a few minutes", name)
	case err == nil:
		return nil
	case client.Code(err) != wire.CodeNotFound && client.Code(err) != wire.CodeInvalidRequest:
		return fmt.Errorf("look up the template: %w", err)
	}
	templates, err := s.client.FindTemplates(ctx, "", suggestedTemplates)
	if err != nil {
		return fmt.Errorf("%s; list the templates: %w", problem, err)
	}
	var ready []string
	for _, template := range slices.DeleteFunc(templates, isPreparing) {
		ready = append(ready, template.Name)
	}
	return fmt.Errorf("%s; these can be given as template: %s", problem, strings.Join(ready, ", "))
}

func isPreparing(template wire.TemplateInfo) bool {
	return template.Builtin && !slices.ContainsFunc(template.Variants, func(r wire.TemplateVariant) bool { return len(r.Tags) > 0 })
}

func (s *server) beginCreate(ctx context.Context, args createArguments) (wire.AcceptedOperation, error) {
	s.creating.Lock()
	defer s.creating.Unlock()
	existing, err := s.sandboxes(ctx)
	if err != nil {
		return wire.AcceptedOperation{}, err
	}
	if len(existing) >= s.MaxSandboxes {
		return wire.AcceptedOperation{}, fmt.Errorf("the user's limit of %d at once is reached; reuse or delete a sandbox that list_sandboxes shows", s.MaxSandboxes)
	}
	// Only the answer says what to delete if the call is cancelled meanwhile.
	ctx, cancel := cleanUpContext(ctx)
	defer cancel()
	accepted, err := s.client.BeginCreate(ctx, wire.CreateSandboxRequest{
		Template: wire.OrNil(args.Template), Image: args.Image, Name: args.Name, Env: args.Env, Resources: s.Resources,
		Metadata:      wire.Metadata{workspaceKey: wire.String(s.Workspace), networkKey: wire.String(s.network.fingerprint)},
		NetworkPolicy: s.network.policy, EgressProfiles: s.network.profiles,
		AutoLifecycle: s.idlePolicy(), MaxLifetime: new(wire.Duration(s.MaxLifetime)),
	})
	if err == nil {
		s.made.Store(accepted.SandboxID, nil)
	}
	return accepted, err
}

// idlePolicy leaves the clean-up to the service, since this process may be killed.
func (s *server) idlePolicy() *wire.AutoLifecycle {
	const idle = "access_idle"
	return &wire.AutoLifecycle{
		Wake:          wire.WakeRule{On: []string{"access"}},
		ConditionSets: map[string]wire.ConditionSet{idle: {Kind: "inactivity", Source: "access"}},
		Stages: []wire.LifecycleStage{
			{ConditionSet: idle, At: wire.Duration(s.SuspendAfter), Action: "suspend"},
			{ConditionSet: idle, At: wire.Duration(s.DeleteAfter), Action: "delete"},
		},
	}
}

// sandboxes returns the workspace's, newest first.
func (s *server) sandboxes(ctx context.Context) ([]wire.Sandbox, error) {
	all, err := s.client.Sandboxes(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the sandboxes: %w", err)
	}
	for key := range s.made.Range {
		id, _ := key.(string)
		if slices.ContainsFunc(all, func(box wire.Sandbox) bool { return box.ID == id }) {
			continue
		}
		switch box, err := s.client.Sandbox(ctx, id); {
		case client.Code(err) == wire.CodeNotFound:
			s.made.Delete(id)
		case err != nil:
			return nil, err
		default:
			all = append(all, box)
		}
	}
	all = slices.DeleteFunc(all, func(box wire.Sandbox) bool { return box.Metadata.Get(workspaceKey) != s.Workspace })
	slices.SortFunc(all, func(a, b wire.Sandbox) int { return strings.Compare(b.ID, a.ID) })
	return all, nil
}

var errOtherNetwork = errors.New("it was made under other network rules than the user allows now, so it can only be deleted")

func (s *server) listSandboxes(ctx context.Context, _ struct{}) (*sdk.CallToolResult, error) {
	boxes, err := s.sandboxes(ctx)
	if err != nil {
		return nil, err
	}
	views := []sandboxView{}
	for _, box := range boxes {
		view := viewOf(box)
		saved, err := s.checkpoints(ctx, box.ID)
		if client.Code(err) == wire.CodeNotFound {
			continue // It was deleted just now.
		} else if err != nil {
			return nil, err
		}
		if view.Checkpoints = checkpointNames(saved); box.Metadata.Get(networkKey) != s.network.fingerprint {
			view.Note = errOtherNetwork.Error()
		}
		views = append(views, view)
	}
	return jsonResult(sandboxList{views})
}

func (s *server) deleteSandbox(ctx context.Context, args target) (*sdk.CallToolResult, error) {
	if _, err := s.owned(ctx, args); err != nil {
		return nil, err
	}
	saved, err := s.checkpoints(ctx, args.SandboxID)
	if err != nil {
		return nil, err
	}
	if err := s.client.Delete(ctx, args.SandboxID); err != nil {
		return nil, err
	}
	if err := s.deleteCheckpoints(ctx, saved); err != nil {
		return nil, fmt.Errorf("the sandbox is deleted, but not all of its checkpoints: %w", err)
	}
	return textResult("Deleted %s.", args.SandboxID), nil
}

// owned returns a sandbox of the workspace. The organization's others, which
// the key could reach, look absent.
func (s *server) owned(ctx context.Context, t target) (wire.Sandbox, error) {
	if _, ok := wire.SandboxID(t.SandboxID); !ok {
		return wire.Sandbox{}, fmt.Errorf("sandbox_id %.60q is not an id; use the whole sbx_... that create_sandbox or list_sandboxes gave", t.SandboxID)
	}
	box, err := s.client.Sandbox(ctx, t.SandboxID)
	if client.Code(err) == wire.CodeNotFound || err == nil && box.Metadata.Get(workspaceKey) != s.Workspace {
		return wire.Sandbox{}, fmt.Errorf("there is no sandbox %s; it may have expired. See list_sandboxes, or call create_sandbox", t.SandboxID)
	}
	return box, err
}

// usable is owned for a sandbox that is to be used.
func (s *server) usable(ctx context.Context, t target) (wire.Sandbox, error) {
	box, err := s.owned(ctx, t)
	if err == nil && box.Metadata.Get(networkKey) != s.network.fingerprint {
		err = fmt.Errorf("use %s: %w", box.ID, errOtherNetwork)
	}
	return box, err
}
