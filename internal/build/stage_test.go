package build

import (
	"context"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
	"sandbar/internal/store/storetest"
)

func TestMissingWorkdirIsMade(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	reference, _ := name.ParseReference(server.Listener.Addr().String() + "/image")
	for workdir, want := range map[string][]string{"/app": {"WORKDIR /app"}, "/": nil, "": nil} {
		image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64", Config: v1.Config{WorkingDir: workdir}})
		if err == nil {
			err = remote.Write(reference, image)
		}
		if err != nil {
			t.Fatal(err)
		}
		j := jobOf(t, sandbox.Recipe{FromImage: reference.String()}, sandbox.Image{})
		j.Table = store.On(storetest.NewMemory())
		j.Dial = func(ctx context.Context, _, network, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		planned, err := j.planStage(t.Context(), 0)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, each := range planned.actions {
			if each.do != nil {
				got = append(got, each.text)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("an empty image that works in %q has the steps %q, want %q", workdir, got, want)
		}
	}
}
