package mcp

import "testing"

func TestTheAgentMayNameOnlyAllowedImages(t *testing.T) {
	s := &server{Options: Options{Images: []string{"docker.io/library", "ghcr.io/team/"}}}
	for reference, allowed := range map[string]bool{
		"node:22": true, "docker.io/library/node": true, "ghcr.io/team/app:1": true,
		"someone/node": false, "ghcr.io/teammate/app": false, "example.com/library/node": false, "not an image": false,
	} {
		if err := s.checkImage(reference); (err == nil) != allowed {
			t.Errorf("%s gives %v", reference, err)
		}
	}
	if (&server{}).checkImage("node:22") == nil {
		t.Error("an image passed although none is allowed")
	}
}
