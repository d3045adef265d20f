package e2b

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"sandbar/internal/api/e2b/reply"
	"sandbar/internal/api/rest"
	"sandbar/internal/control"
	"sandbar/internal/control/orgs"
	"sandbar/internal/sandbox"
)

func (a *API) addLifecycle() {
	silent := func(method, suffix, id string) rest.Route {
		return rest.Route{Method: method, Path: sandboxPath + suffix, ID: id, Status: http.StatusNoContent}
	}
	add(a, rest.Route{Method: http.MethodPost, Path: "/v2" + sandboxPath + "/connect", ID: "connectSandbox"}, givingTokens(onSandbox(a.connect)))
	add(a, rest.Route{Method: http.MethodPost, Path: sandboxPath + "/connect", ID: "connectSandboxV1"}, givingTokens(onSandbox(a.connect)))
	add(a, rest.Route{Method: http.MethodPost, Path: sandboxPath + "/fork", ID: "forkSandbox", Status: http.StatusCreated}, givingTokens(onSandbox(a.fork)))
	add(a, silent(http.MethodDelete, "", "killSandbox"), onSandbox(a.kill))
	add(a, silent(http.MethodPost, "/pause", "pauseSandbox"), onSandbox(a.pause))
	add(a, silent(http.MethodPost, "/timeout", "setTimeout"), onSandbox(a.setTimeout))
	add(a, silent(http.MethodPut, "/network", "updateNetwork"), onSandbox(a.updateNetwork))
}

type connectRequest struct {
	Timeout  *int64 `json:"timeout,omitempty"`
	Memory   *bool  `json:"memory,omitempty"`
	CPUCount int    `json:"cpuCount,omitempty"`
	MemoryMB int    `json:"memoryMB,omitempty"`
}

// goBackHeader is how the owner of a failed sandbox accepts older state. The SDKs
// have no option for that, but send any header.
const goBackHeader = "Sandbar-Go-Back"

// withWayBack adds to the refusal of a connect how to bring the sandbox back, if it has failed.
func (a *API) withWayBack(c *rest.Call, id string, refusal error) error {
	record, _ := a.control.Sandbox(c.Context(), c.Principal.Org, id) // without it there is only less to say
	if record == nil || record.State != sandbox.Failed || record.Saved == nil || record.Doomed() {
		return refusal
	}
	way := "connect without memory to boot its disk"
	if record.LostWork() {
		way = fmt.Sprintf("connect with the header %s: true to return to its state of %s, which gives up what came after",
			goBackHeader, record.RestorePoint().At.UTC().Format(time.RFC3339))
		if record.Saved.Earlier != nil {
			way += "; or with that header and without memory to boot its disk of " + record.Saved.At.UTC().Format(time.RFC3339)
		}
	}
	return sandbox.Errorf(sandbox.CodeNotFound, "%s; %s", rest.Describe(refusal).Message, way)
}

func (a *API) connect(c *rest.Call, id string, in *connectRequest) (*connection, error) {
	if in.CPUCount != 0 || in.MemoryMB != 0 {
		return nil, notOffered("cpuCount or memoryMB on connect")
	}
	timeout, err := seconds(in.Timeout, defaultTimeout)
	if err != nil {
		return nil, err
	}
	asked := control.WakeSpec{Timeout: timeout, Reboot: isFalse(in.Memory), GoBack: c.R.Header.Get(goBackHeader) == "true"}
	record, woken, err := a.waiter(c).claim(id, asked)
	switch {
	case sandbox.CodeOf(err) == sandbox.CodeNotFound:
		return nil, a.withWayBack(c, id, err)
	case sandbox.CodeOf(err) == sandbox.CodeIncompatibleSnapshot:
		return nil, sandbox.Errorf(sandbox.CodeIncompatibleSnapshot, "%s, as a connect without memory does", rest.Describe(err).Message)
	case err != nil:
		return nil, err
	case woken:
		return nil, c.Reply(http.StatusCreated, a.renderConnection(c.Principal, record))
	}
	return a.renderConnection(c.Principal, record), nil
}

func (a *API) kill(c *rest.Call, id string, _ *rest.None) (none rest.None, _ error) {
	w := a.waiter(c)
	accepted, err := a.control.Act(c.Context(), waiting(request(c)), id, sandbox.Delete)
	if err == nil && accepted.Ended() == nil {
		_, _ = w.wait(accepted) // it is as good as gone, whatever becomes of the wait
	}
	return none, err
}

type pauseRequest struct {
	Memory              *bool `json:"memory,omitempty"`
	RequireHealthyGuest bool  `json:"requireHealthyGuest,omitempty"`
}

func (a *API) pause(c *rest.Call, id string, in *pauseRequest) (rest.None, error) {
	if in.RequireHealthyGuest {
		return rest.None{}, notOffered("requireHealthyGuest (strict)")
	}
	w := a.waiter(c)
	saving, err := a.control.Sleep(c.Context(), waiting(request(c)), id, isFalse(in.Memory))
	switch {
	case errors.Is(err, control.ErrAsleep):
		return rest.None{}, sandbox.Errorf(sandbox.CodeConflict, "sandbox %s is already paused", id)
	case err != nil:
		return rest.None{}, hideFailed(err)
	}
	return rest.None{}, outcome(w.wait(saving))
}

type timeoutRequest struct {
	Timeout int64 `json:"timeout"`
}

func (a *API) setTimeout(c *rest.Call, id string, in *timeoutRequest) (none rest.None, _ error) {
	timeout, err := seconds(&in.Timeout, 0)
	if err != nil {
		return none, err
	}
	if err = a.control.SetTimeout(c.Context(), request(c), id, timeout); errors.Is(err, control.ErrAsleep) {
		return none, sandbox.Errorf(sandbox.CodeNotFound, "sandbox %s was not found among the running ones; connect to it first", id)
	}
	return none, hideFailed(err)
}

type networkUpdate struct {
	Egress
	InternetAccess     *bool `json:"allow_internet_access,omitempty"`
	AllowPublicTraffic *bool `json:"allowPublicTraffic,omitempty"`
}

// checkPublicTraffic refuses a change that an update cannot make, lest its caller believe the ports private.
func (a *API) checkPublicTraffic(c *rest.Call, id string, wanted *bool) error {
	if wanted == nil {
		return nil
	}
	record, err := a.control.Sandbox(c.Context(), c.Principal.Org, id)
	if err == nil && record.PublicByDefault() != *wanted {
		return sandbox.Invalid("allowPublicTraffic", "is fixed when the sandbox is created; the native API opens and closes single ports")
	}
	return err
}

func (a *API) updateNetwork(c *rest.Call, id string, in *networkUpdate) (none rest.None, _ error) {
	w := a.waiter(c)
	policy, err := egressRequest{in.Egress, in.InternetAccess}.compile()
	if err == nil {
		err = a.checkPublicTraffic(c, id, in.AllowPublicTraffic)
	}
	if err != nil {
		return none, err
	}
	accepted, err := a.control.Update(c.Context(), waiting(request(c)), id, control.Changes{NewNetwork: &orgs.NetworkSpec{Policy: policy}})
	if err != nil {
		return none, err
	}
	return none, outcome(w.wait(accepted))
}

type forkRequest struct {
	Count   *int   `json:"count,omitempty"`
	Timeout *int64 `json:"timeout,omitempty"`
}

type forkResult struct {
	Sandbox *connection    `json:"sandbox,omitempty"`
	Error   *reply.Failure `json:"error,omitempty"`
}

func (a *API) fork(c *rest.Call, id string, in *forkRequest) ([]forkResult, error) {
	w := a.waiter(c)
	timeout, err := seconds(in.Timeout, shortTimeout)
	if err != nil {
		return nil, err
	}
	if _, err := a.usable(c, id); err != nil {
		return nil, err
	}
	spec := control.ForkSpec{Count: 1, Timeout: &timeout, KeepTraffic: true}
	if in.Count != nil {
		spec.Count = *in.Count
	}
	req := keyedRequest(c, in)
	forks, err := w.launchForks(req, id, spec)
	return renderAll(forks, func(fork start) forkResult {
		if fork.err != nil {
			reply.Log(c, fork.err)
			return forkResult{Error: new(reply.Describe(fork.err))}
		}
		return forkResult{Sandbox: a.renderConnection(c.Principal, fork.record)}
	}), stopUnsafeRetry(c, req, err)
}
