package api_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"sandbar/client/wire"
	"sandbar/internal/queue"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// addImage stores a converted image. i numbers its release, as in add.
func (c *catalogue) addImage(reference string, i int) {
	c.add(sandbox.ImageTemplate(reference), reference, i)
}

func TestACreateRefusesAnImageThatMakesNoSense(t *testing.T) {
	c := newCatalogue(t)
	for body, words := range map[string]string{
		`{"image": "alpine", "template": "base"}`:                                     "image: cannot be given together",
		`{"image": "alpine", "snapshot_id": "` + sandbox.NewID("snap_") + `"}`:        "image: cannot be given together",
		`{"image": "alpine", "discard_memory": true}`:                                 "discard_memory",
		`{"image": "https://ghcr.io/app"}`:                                            "image: must be",
		`{"template": "base", "image_pull": "always"}`:                                "image_pull: needs an image",
		`{"template": "base", "registry_login": {"username": "me"}}`:                  "registry_login: needs an image",
		`{"template": "` + sandbox.ImageTemplate("docker.io/library/alpine:3") + `"}`: "template: must be",
	} {
		c.do(c.key, "POST", "/v1/sandboxes", body).expect(400, words)
	}
	c.do(c.key, "POST", "/v1/sandboxes", `{"image": "alpine", "image_pull": "never"}`).expect(422, "image_pull")
	c.do(c.newKey(c.org, `{"scopes": ["read"]}`).key, "POST", "/v1/sandboxes", `{"image": "alpine"}`).expect(403)
	c.admin("PUT", "/organizations/"+c.org+"/limits", `{"vcpu": 1}`).expect(200)
	c.do(c.key, "POST", "/v1/sandboxes", `{"image": "alpine", "resources": {"vcpu": 2}}`).expect(429, "quota of vcpu")
	c.do(c.key, "GET", "/v1/template-builds", "").expect(200, `"data":[]`)
}

func TestAnOperationSaysHowFarItsImageIs(t *testing.T) {
	c := newCatalogue(t)
	accepted := c.do(c.key, "POST", "/v1/sandboxes", `{"image": "alpine:3", "registry_login": {"username": "me", "password": "hunter2"}}`).expect(202)
	get := func(path string, contents ...string) reply {
		t.Helper()
		got := c.do(c.key, "GET", path, "").expect(200, contents...)
		if strings.Contains(got.Body.String(), "hunter2") {
			t.Errorf("%s shows the password: %s", path, got.Body)
		}
		return got
	}
	operation, id := "/v1/operations/"+accepted.text("operation_id"), accepted.text("sandbox_id")
	get("/v1/sandboxes/"+id, `"state":"creating"`, `"image":"docker.io/library/alpine:3"`)
	waiting := get(operation, "converting the image docker.io/library/alpine:3: waiting for its turn")
	build := waiting.text("image_conversion", "job_id")
	c.check(c.Control.Dispatch(t.Context(), queue.Doorbell{Sandbox: id}))
	get(operation, "waiting for a host")

	c.check(c.Control.Store.Update(t.Context(), func(tx *store.Tx) error {
		record, err := store.Builds.Get(t.Context(), tx, store.BuildKey(build), build)
		if err == nil {
			record.State = sandbox.BuildRunning
			store.Builds.Put(tx, record)
		}
		for i := range 3 {
			store.LogPages.Put(tx, &store.LogPage{Build: build, Offset: i, Entries: []sandbox.LogEntry{{At: tx.Now, Message: fmt.Sprint("layer ", i)}}})
		}
		return err
	}))
	get(operation, `"state":"running","progress":"layer 2"`)
	buildPath := "/v1/templates/" + waiting.text("image_conversion", "template_name") + "/builds/" + build
	get(buildPath+"/logs", "layer 0", `"image":"docker.io/library/alpine:3"`)

	c.do(c.key, "POST", buildPath+":cancel", "").expect(200)
	c.check(c.Control.Dispatch(t.Context(), queue.Doorbell{Sandbox: id}))
	get(operation, `"reason":"image_conversion_failed"`, "the build was canceled")
}

func TestImagesAreListedApartFromTemplates(t *testing.T) {
	c := newCatalogue(t)
	want := []string{"docker.io/library/alpine:3", "docker.io/library/python:3.12", "ghcr.io/team/app:latest"}
	for i, reference := range want {
		c.addImage(reference, i)
	}
	c.add("zoo", "", len(want))
	var got []string
	for cursor := ""; cursor != "<nil>"; {
		var page wire.Page[wire.ImageInfo]
		reply := c.do(c.key, "GET", "/v1/images?limit=2&cursor="+cursor, "").expect(200)
		reply.decode(&page)
		for _, each := range page.Data {
			got = append(got, each.Reference)
		}
		cursor = reply.text("next_cursor")
	}
	if !slices.Equal(got, want) {
		t.Errorf("the images are %q; want %q", got, want)
	}
	c.do(c.key, "GET", "/v2/templates", "").wantColumn("templateID", "zoo")
	c.do(c.key, "GET", "/v1/templates?limit=2", "").expect(200, `"next_cursor":null`)

	stranger := c.newTenant()
	c.do(stranger.key, "GET", "/v1/images", "").expect(200, `"data":[]`)
	c.do(stranger.key, "DELETE", "/v1/images/python:3.12", "").expect(404)
	c.do(c.key, "GET", "/v1/images/docker.io/library/python:3.12", "").expect(200, want[1])
	c.do(c.key, "DELETE", "/v1/images", "").expect(400)
	c.do(c.key, "DELETE", "/v1/images/library%2Fpython:3.12", "").expect(204)
	c.do(c.key, "GET", "/v1/images/python:3.12", "").expect(404, "image "+want[1])
}
