package harness

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// Host is one of a stack's hostd processes.
type Host struct {
	// URL reaches this host directly, past the load balancer.
	URL     string
	Dir     string
	LogPath string
	// Component is its name in the fault proxy.
	Component string
}

// Host returns host i, counting from zero.
func (s *Stack) Host(i int) Host {
	dir := filepath.Join(s.Dir, "hosts", strconv.Itoa(i))
	host := Host{Dir: dir, LogPath: filepath.Join(dir, "hostd.log"), Component: fmt.Sprintf("hostd-%d", i)}
	if i < len(s.hostPorts) {
		host.URL = fmt.Sprintf("http://127.0.0.1:%d", s.hostPorts[i])
	}
	return host
}

// PID returns hostd's process id, waiting if it is between two runs.
func (h Host) PID(t testing.TB) (pid int) {
	t.Helper()
	Eventually(t, h.Component+" runs", func() bool {
		text, _ := os.ReadFile(filepath.Join(h.Dir, "hostd.pid"))
		pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return pid > 0
	})
	return pid
}

// Signal signals hostd.
func (h Host) Signal(t testing.TB, signal syscall.Signal) {
	t.Helper()
	if err := syscall.Kill(h.PID(t), signal); err != nil {
		t.Fatalf("signal %s: %v", h.Component, err)
	}
}

// Kill sends hostd SIGKILL and returns once the stack has started another, which
// may not be ready yet. Until it is, the load balancer can answer 502 or 503.
func (h Host) Kill(t testing.TB) {
	t.Helper()
	killed := h.PID(t)
	h.Signal(t, syscall.SIGKILL)
	Eventually(t, h.Component+" is restarted", func() bool { return h.PID(t) != killed })
}

// AwaitReady returns once every host has its lease and the load balancer serves.
func (s *Stack) AwaitReady(t testing.TB) {
	t.Helper()
	for i := range s.Hosts {
		awaitOK(t, s.Host(i).URL+"/readyz")
	}
	awaitOK(t, s.DataURL+"/readyz")
}

func awaitOK(t testing.TB, url string) {
	t.Helper()
	client := http.Client{Timeout: Patience()}
	Eventually(t, url+" answers 200", func() bool {
		response, err := client.Get(url)
		if err != nil {
			return false
		}
		response.Body.Close()
		return response.StatusCode == http.StatusOK
	})
}
