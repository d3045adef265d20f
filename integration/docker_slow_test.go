//go:build slow

package integration

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"sandbar/integration/harness"
	"sandbar/integration/testnet"
)

// unpackDebian puts packages, and what they need beyond those in status, under root.
func unpackDebian(t *testing.T, root, status, codename string, packages ...string) {
	t.Helper()
	dir := t.TempDir()
	writeTree(t, dir, map[string]string{
		"apt.conf": fmt.Sprintf(`Dir "%s"; Acquire::Languages "none"; APT::Sandbox::User "root";`+"\n", dir),
		"etc/apt/sources.list": fmt.Sprintf("deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] %s %s main\n",
			cmp.Or(os.Getenv("SANDBAR_DEBIAN_MIRROR"), "http://deb.debian.org/debian"), codename),
		"var/lib/dpkg/status": status, "var/lib/apt/lists/partial/.keep": "", "var/cache/apt/archives/partial/.keep": "",
	})
	const script = `root=$1; shift; apt-get update -qq; apt-get install -qq -y --download-only --no-install-recommends "$@"
		for deb in var/cache/apt/archives/*.deb; do dpkg-deb --extract "$deb" "$root"; done`
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", script, "sh", root}, packages...)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "APT_CONFIG="+filepath.Join(dir, "apt.conf"))
	var output []byte
	if err := testnet.Outside(func() (err error) { output, err = cmd.CombinedOutput(); return err }); err != nil {
		t.Fatalf("fetch %q: %v\n%s", packages, err, output)
	}
}

func TestSlowDockerInASandbox(t *testing.T) {
	stack, dir := harness.Shared(t), t.TempDir()
	base := stack.Create(t, nil)
	unpackDebian(t, filepath.Join(dir, "docker"), base.Sh(t, "cat /var/lib/dpkg/status")+"\n",
		base.Sh(t, ". /etc/os-release; echo $VERSION_CODENAME"), "docker.io", "docker-cli", "iptables")
	base.Delete(t)
	writeTree(t, dir, map[string]string{"busybox": tarProgram(t, "", "/bin/busybox").content, "Dockerfile": `FROM base
USER root
COPY docker/usr /usr
COPY --chmod=755 busybox /image/
RUN ldconfig && ln -s iptables-nft /usr/sbin/iptables && ln -s ip6tables-nft /usr/sbin/ip6tables
# dockerd gives containerd 15 s to start, which an emulated guest can miss.
CMD until dockerd; do sleep 1; done
HEALTHCHECK CMD docker version
`})
	templateCLI(t, stack, "build", "docker", dir, "--memory", "1024")

	box := stack.Create(t, harness.Object{"template": "docker"})
	box.Sh(t, `tar -C /image -c . | docker import - tiny
		docker run -d --name web -p 8080:80 tiny /busybox sh -c '/busybox mkdir /www; echo $RANDOM$RANDOM >/www/index.html; exec /busybox httpd -f -h /www'`)
	const fetch = "curl -fsS --retry 30 --retry-delay 1 --retry-all-errors 127.0.0.1:8080"
	before := box.Sh(t, fetch)
	box.Act(t, "suspend")
	box.Act(t, "wake")
	if after := box.Sh(t, fetch); after != before || after == "" {
		t.Errorf("the container served %q before the suspend, and %q after", before, after)
	}
	if got := box.Sh(t, "docker run --rm tiny /busybox sh -c 'echo process $$'"); got != "process 1" {
		t.Errorf("a new container printed %q", got)
	}
}
