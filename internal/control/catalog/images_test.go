package catalog

import (
	"strings"
	"testing"

	"sandbar/internal/sandbox"
)

func TestFullImageReference(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("ab", 32)
	for want, spellings := range map[string][]string{
		"docker.io/library/python:latest":   {"python", "python:latest", "library/python", "Docker.IO/python", "index.docker.io/library/python"},
		"docker.io/team/app:V1":             {"team/app:V1"},
		"docker.io/library/python" + digest: {"python" + digest, "python:3.12" + digest},
		"ghcr.io/team/a/b:latest":           {"GHCR.io/team/a/b"},
		"localhost:5000/app:1":              {"localhost:5000/app:1"},
		"": {
			"", " python", "python\n", "Python", "python:a b", "https://ghcr.io/app", "me:hunter2@ghcr.io/app", "python@sha256:abcd",
			"ghcr.io/team/../app", "ghcr.io/team//app", "ghcr.io/", "pyth\x00on", "~python", strings.Repeat("a.", 300) + "io/app",
		},
	} {
		for _, text := range spellings {
			got, err := FullImageReference(text)
			if got != want || want == "" && (sandbox.CodeOf(err) != sandbox.CodeInvalid || strings.Contains(err.Error(), "hunter2")) {
				t.Errorf("%q is %q, %v; want %q", text, got, err, want)
			}
			if again, _ := FullImageReference(got); again != got {
				t.Errorf("%q is %q, and that is %q", text, got, again)
			}
		}
	}
}

func TestAnImagesTemplateIsItsOwn(t *testing.T) {
	long := sandbox.ImageTemplate("docker.io/" + strings.Repeat("a", 400))
	if sandbox.ImageTemplate("x.io/a/b:c") == sandbox.ImageTemplate("x.io/a-b:c") || CheckReference(long) == nil || len(long) > maxNameBytes {
		t.Errorf("two images share a template, or a user could name %s", long)
	}
}
