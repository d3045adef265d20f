//go:build slow

package integration

import (
	"net/http"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"sandbar/integration/harness"
)

func TestSlowImageWhoseTagMoves(t *testing.T) {
	w := openWorkshop(t, 1)
	push := func(version string) string {
		return w.registry.push(t, "team/app:1", "amd64", v1.Config{}, w.busybox, imageLayer(t, tarFile("version", version)))
	}
	wantVersion := func(want string, flags ...string) {
		t.Helper()
		if got, stderr, err := w.imageCLI(t, append(append([]string{"run"}, flags...), "--", "/bin/cat", "/version")...); got != want {
			t.Errorf("run %q printed %q, with %v; want %q:\n%s", flags, got, err, want, stderr)
		}
	}
	image := push("one")
	first := w.Create(t, harness.Object{"template": nil, "image": image})
	pinned := w.registry.host + "/team/app@" + w.Get(t, "/v1/images/"+image).Text("digest")
	first.Act(t, "suspend")

	push("two")
	wantVersion("one", "--image", image)
	wantVersion("two", "--image", image, "--pull", "always")
	wantVersion("two", "--image", image)
	wantVersion("one", "--image", pinned)

	w.Do(t, http.MethodDelete, "/v1/images/"+image, nil).Expect(t, http.StatusNoContent)
	first.Act(t, "wake")
	wantOutputs(t, first, [][2]string{{"cat /version", "one"}})
}
