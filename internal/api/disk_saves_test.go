package api_test

import (
	"testing"
	"time"

	"sandbar/internal/sandbox"
)

func TestLostSandboxShowsItsNewestDiskInBothDialects(t *testing.T) {
	s := newService(t, 0)
	owner := s.newTenant()
	id := s.newLostSandbox(owner.org, sandbox.Suspend)
	s.editSandbox(owner.org, id, func(record *sandbox.Sandbox) {
		record.Saved = &sandbox.Saved{Manifest: record.Saved.Manifest, At: savedAt.Add(time.Hour), Earlier: record.Saved}
	})
	box := "/sandboxes/" + id
	s.do(owner.key, "GET", "/v1"+box, "").expect(200, `"saved_at":"2026-03-04T05:06:07Z"`, `"saved_with_memory":true`, `"disk_saved_at":"2026-03-04T06:06:07Z"`)
	s.do(owner.key, "GET", box, "").expect(200, `"sandbar_saved_at":"2026-03-04T05:06:07Z"`, `"sandbar_disk_saved_at":"2026-03-04T06:06:07Z"`)
	s.do(owner.key, "POST", box+"/connect", "{}").expect(404, "state of 2026-03-04T05:06:07Z", "disk of 2026-03-04T06:06:07Z")
}

func TestChoicesOnDiskSavesAreCheckedAndChanged(t *testing.T) {
	s := newService(t, 0)
	owner := s.newTenant()
	box := "/v1/sandboxes/" + s.newSandbox(owner.org, false)
	s.do(owner.key, "GET", box, "").expect(200, `"disk_save_interval":"default"`, `"on_host_loss":"fail"`)
	s.do(owner.key, "PATCH", box, `{"disk_save_interval": "off"}`).expect(202)
	s.do(owner.key, "PATCH", box, `{"on_host_loss": "restart"}`).expect(202)
	s.do(owner.key, "GET", box, "").expect(200, `"disk_save_interval":"off"`, `"on_host_loss":"restart"`)
	s.do(owner.key, "PATCH", box, `{"disk_save_interval": "7s"}`).expect(202)
	s.do(owner.key, "GET", box, "").expect(200, `"disk_save_interval":"7s"`, `"on_host_loss":"restart"`)

	for _, bad := range []string{"4s", "25h", "0", "-1s", "soon"} {
		s.do(owner.key, "PATCH", box, `{"disk_save_interval": "`+bad+`"}`).expect(400, "disk_save_interval")
		s.do(owner.key, "POST", "/v1/sandboxes", `{"template": "base", "disk_save_interval": "`+bad+`"}`).expect(400, "disk_save_interval")
		s.do(owner.key, "POST", "/sandboxes", `{"templateID": "base", "metadata": {"sandbar_disk_save_interval": "`+bad+`"}}`).expect(400, "sandbar_disk_save_interval")
	}
	s.do(owner.key, "POST", "/sandboxes", `{"templateID": "base", "metadata": {"sandbar_on_host_loss": "retry"}}`).expect(400, "sandbar_on_host_loss")
}
