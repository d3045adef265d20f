package mcp

import (
	_ "crypto/sha256" // the parser checks a digest only for an algorithm that is linked
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

// checkImage refuses an image that the user has not allowed.
func (s *server) checkImage(reference string) error {
	if len(s.Images) == 0 {
		return errors.New("the user allows no image; use a template")
	}
	ref, err := name.ParseReference(reference)
	if err != nil {
		return fmt.Errorf("%.200q is not an image's name, such as python:3.12", reference)
	}
	registry := strings.ToLower(ref.Context().RegistryStr())
	if registry == name.DefaultRegistry {
		registry = "docker.io"
	}
	repository := registry + "/" + ref.Context().RepositoryStr()
	if !slices.ContainsFunc(s.Images, func(prefix string) bool {
		return strings.HasPrefix(repository+"/", strings.TrimSuffix(prefix, "/")+"/")
	}) {
		return fmt.Errorf("the user allows only images from %s, and this is %.200s", strings.Join(s.Images, ", "), repository)
	}
	return nil
}
