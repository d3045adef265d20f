package harness

import (
	"context"
	"flag"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"

	"sandbar/integration/testnet"
	"sandbar/internal/image"
)

// Internet is all that the tests, their stacks and their sandboxes can reach.
// Main sets it. A command that needs a package registry runs in testnet.Outside.
var Internet *testnet.Internet

func enterInternet() (err error) {
	if err := testnet.Isolate(buildImages); err != nil {
		return err
	}
	bridged := map[string]bool{}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if !strings.HasPrefix(name, "AWS_ENDPOINT_URL") || value == "" {
			continue
		}
		endpoint, err := url.Parse(value)
		if err == nil && !bridged[endpoint.Host] {
			bridged[endpoint.Host], err = true, testnet.Bridge(endpoint.Host)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	Internet, err = testnet.Start()
	return err
}

// buildImages caches what a stack would fetch from Debian's archive.
func buildImages() error {
	if flag.Lookup("test.list").Value.String() != "" {
		return nil
	}
	cache, err := image.Open(os.Stderr)
	if err != nil {
		return err
	}
	if _, err := cache.Kernel(context.Background()); err != nil {
		return err
	}
	_, err = cache.Template(context.Background(), "base")
	return err
}

// BuildTemplate caches a built-in template other than base, which a stack cannot build from in here.
func BuildTemplate(t testing.TB, name string) {
	t.Helper()
	cache, err := image.Open(os.Stderr)
	if err == nil {
		err = testnet.Outside(func() error {
			_, err := cache.Template(t.Context(), name)
			return err
		})
	}
	if err != nil {
		t.Fatal(err)
	}
}
