//go:build !parts || clients

package integration

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"sandbar/integration/harness"
	"sandbar/integration/testnet"
)

func TestCreateFromAnImage(t *testing.T) {
	w := openWorkshop(t, 1)
	config := v1.Config{Env: []string{"PATH=/bin", "GREETING=hello"}, User: "app", WorkingDir: "/srv"}
	image := w.registry.push(t, "team/app:1", "amd64", config, w.busybox, imageLayer(t, tarFile("version", "one")))
	// The registry wants a login, and holds its layers back until the test has seen the conversion at work.
	layers := make(chan struct{})
	release := sync.OnceFunc(func() { close(layers) })
	defer release()
	w.registry.intercept(t, func(response http.ResponseWriter, request *http.Request) bool {
		if _, password, _ := request.BasicAuth(); password != registryPassword {
			response.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			response.WriteHeader(http.StatusUnauthorized)
			return true
		}
		if digest, _ := w.busybox.Digest(); strings.HasSuffix(request.URL.Path, digest.String()) {
			<-layers
		}
		return false
	})

	if _, stderr, err := w.imageCLI(t, "create", "--image", image); err == nil || !strings.Contains(stderr, "401") {
		t.Errorf("with no login, the create gave %v:\n%s", err, stderr)
	}
	request := harness.Object{"image": image, "registry_login": harness.Object{"username": "me", "password": registryPassword}}
	accepted := w.Do(t, http.MethodPost, "/v1/sandboxes", request).Expect(t, http.StatusAccepted)
	harness.Eventually(t, "the operation tells of a layer", func() bool {
		return strings.Contains(w.Get(t, "/v1/operations/"+accepted.Text("operation_id")).Text("progress_message"), "layer")
	})
	var stdout, stderr string
	var running sync.WaitGroup
	running.Go(func() {
		var err error
		if stdout, stderr, err = w.imageCLI(t, "run", "--image", image, "--registry-user", "me", "--", "sh", "-c", "echo $GREETING $(id -un) $PWD $(cat /version)"); err != nil {
			t.Errorf("sandbar run: %v\n%s", err, stderr)
		}
	})
	harness.Eventually(t, "the second create is accepted", func() bool { return strings.Count(string(w.Get(t, "/v1/sandboxes").Body), `"image":`) == 2 })
	release()
	running.Wait()
	if wantWords(t, stderr, "Converting "+image+" in build bld_"); stdout != "hello app /srv one" {
		t.Errorf("the command printed %q", stdout)
	}
	w.Succeed(t, accepted)
	if builds := string(w.Get(t, "/v1/template-builds").Body); strings.Count(builds, `"job_id"`) != 2 {
		t.Errorf("want the conversion that failed, and one for both creates: %s", builds)
	}

	if list, _, err := w.imageCLI(t, "image", "ls", "-q"); err != nil || list != image {
		t.Errorf("sandbar image ls gave %v:\n%s", err, list)
	}
	if _, stderr, err := w.imageCLI(t, "image", "rm", image); err != nil {
		t.Errorf("sandbar image rm: %v\n%s", err, stderr)
	}

	// What builds may not pull, creates may not either.
	wantRefusal := func(image, words string) {
		t.Helper()
		if _, stderr, err := w.imageCLI(t, "create", "--image", image); err == nil || !strings.Contains(stderr, words) {
			t.Errorf("the create from %s gave %v, without %q:\n%s", image, err, words, stderr)
		}
	}
	internal := harness.Internet.Serve(t, testnet.Site{Names: []string{"images.internal.example"}, Zone: testnet.Private, Handler: w.registry.handler})
	if wantRefusal("images.internal.example/team/app:1", "is closed"); internal.Connections() > 0 {
		t.Errorf("a host made %d connections to an internal address", internal.Connections())
	}
	w.Admin.Do(t, http.MethodPut, adminRoot+"/registry-policy", harness.Object{"allowed": []string{w.registry.host + "/library"}}).Expect(t, http.StatusOK)
	wantRefusal(image, "the operator does not allow")
}
