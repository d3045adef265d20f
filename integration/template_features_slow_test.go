//go:build slow

package integration

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"sandbar/integration/harness"
	"sandbar/integration/testnet"
	"sandbar/internal/store"
)

func TestSlowDockerfiles(t *testing.T) {
	w := openWorkshop(t, 1)
	t.Run("Mounts", w.testMounts)
	t.Run("Copies", w.testCopies)
	t.Run("WholeRoots", w.testWholeRoots)
	t.Run("StageFromBase", w.testStageFromBase)
	t.Run("Git", w.testGit)
	t.Run("Egress", w.testFetchesObeyEgress)
	t.Run("OnBuild", w.testOnBuild)
	t.Run("ImageArchives", w.testImageArchives)
}

func (w *workshop) testMounts(t *testing.T) {
	const secret = "swordfish-0451"
	harness.Internet.Serve(t, testnet.Site{Names: []string{"online.example.com"}})
	build := func(version string) templateBuild {
		recipe := fromDockerfile("FROM "+w.plain+" AS base", "ARG UID=1234", "USER app",
			"RUN --mount=type=cache,target=/var/cache/app,uid=$UID --mount=type=tmpfs,target=/scratch,size=1m "+
				"--mount=type=secret,id=token,uid=$UID --mount=type=secret,id=token,env=TOKEN --mount=type=secret,id=absent "+
				"echo "+version+" >>/var/cache/app/seen && cp /var/cache/app/seen /tmp && touch /scratch/a && "+
				"grep -q '/run/secrets/token ramfs' /proc/mounts && "+
				`[ "$(cat /run/secrets/token)" = "$TOKEN" ] && echo ${#TOKEN} $(ls /run/secrets) >/tmp/secrets && echo is $TOKEN`,
			"USER root",
			"RUN --network=none --mount=from="+w.plain+",source=/etc,target=/ro --mount=type=tmpfs,target=/ro/inner "+
				"--mount=from="+w.plain+",source=/etc/group,target=/etc/passwd-copy,rw "+
				"! touch /ro/a && touch /ro/inner/a && echo >>/etc/passwd-copy && grep -c . /ro/passwd >/bound && ! wget -qO- http://online.example.com/",
			"RUN wget -qO /online http://online.example.com/ && find /dev/.sandbar-build -type f >/left")
		recipe["secrets_base64"] = map[string][]byte{"token": []byte(secret)}
		started := startBuild(t, w.Caller, "mounts", recipe)
		harness.Eventually(t, "a step runs", func() bool {
			return strings.Contains(started.log(t), " output ") || w.Get(t, started.path).Text("ended_at") != ""
		})
		id := path.Base(started.path)
		record, err := store.Builds.Get(harness.Context(t), store.New(w.AWS(), w.Name), store.BuildKey(id), id)
		if encoded, _ := json.Marshal(record); err != nil || bytes.Contains(encoded, []byte(`"secrets"`)) {
			t.Errorf("a running build's record holds its secrets (%v)", err)
		}
		started.succeed(t)
		return started
	}
	build("one")
	if log := build("two").log(t); !strings.Contains(log, "output is ****") || strings.Contains(log, secret) {
		t.Errorf("want the secret masked:\n%s", log)
	}
	wantOutputs(t, w.Create(t, harness.Object{"template": "mounts"}), [][2]string{
		{"cat /tmp/seen", "one two"},
		{"cat /tmp/secrets /bound /online /left; echo ${TOKEN-}", "14 token 2 hello from online.example.com"},
		{"ls -d /var/cache /scratch /run/secrets /ro /etc/passwd-copy 2>/dev/null", ""},
	})
}

func (w *workshop) testCopies(t *testing.T) {
	owned := tarFile("pkg/owned", "unpacked")
	owned.Uid, owned.Gid, owned.Mode = 7, 8, 0o2755
	var archive bytes.Buffer
	compressor := gzip.NewWriter(&archive)
	_, _ = compressor.Write(packEntries(t, owned, tarSpecial(tar.TypeLink, "pkg/twin", "pkg/owned", 0), tarFile("tmp/x", "")))
	_ = compressor.Close()
	harness.Internet.Serve(t, testnet.Site{Names: []string{"files.example.com"}, Handler: http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) {
		_, _ = reply.Write(archive.Bytes())
	})})
	linked := w.registry.push(t, "linked", "amd64", v1.Config{WorkingDir: "/work"}, w.busybox, imageLayer(t,
		tarFile("etc/hosts", "theirs"), tarSpecial(tar.TypeDir, "proc", "", 0o555), tarFile("lib/modules/own", ""),
		tarSpecial(tar.TypeDir, "real", "", 0o755), tarSpecial(tar.TypeSymlink, "opt/link", "/real", 0)))
	dir := t.TempDir()
	writeTree(t, dir, map[string]string{
		"bundle": archive.String(), "text.tar": "text", "over/link/file": "through", "src/a/x.go": "", "src/a/x.md": "", "src/b/y.go": "",
		"Dockerfile": fmt.Sprintf(`FROM scratch
COPY --from=%s / /
ADD bundle text.tar /
ARG HOST=files.example.com
ADD --checksum=sha256:%x https://$HOST/v1/pkg.tgz /downloads/
ADD --unpack --chown=app http://$HOST/pkg.tgz /downloads/
COPY over /opt
COPY --parents --exclude=b src/./**/*.go /parents/
COPY --chmod=1777 src/b /sticky`, linked, sha256.Sum256(archive.Bytes())),
	})
	templateCLI(t, w.Stack, "build", "copies", dir)
	wantOutputs(t, w.Create(t, harness.Object{"template": "copies"}), [][2]string{
		{"[ /bin/sh -ef /bin/ls ] && ls -d /proc/1; grep -c theirs /etc/hosts", "/proc/1 0"},
		{"stat -c %u:%g:%a:%h /pkg/owned; stat -c %a /tmp; cat /text.tar", "7:8:2755:2 1777 text"},
		{"stat -c %U:%a /downloads/pkg.tgz /downloads/pkg/owned", "root:600 app:2755"},
		{"cat /real/file; echo; find /parents -type f", "through /parents/a/x.go"},
		{"stat -c %a /sticky /sticky/y.go", "1777 1777"},
	})
	startBuild(t, w.Caller, "bad", fromDockerfile("FROM scratch", fmt.Sprintf("ADD --checksum=sha256:%064d http://files.example.com/a /", 0))).
		fail(t, "1", fmt.Sprintf("its checksum is sha256:%x", sha256.Sum256(archive.Bytes())))
	startBuild(t, w.Caller, "bad", fromDockerfile("FROM "+w.plain+" AS builder", "RUN echo broken; exit 4", "FROM scratch", "COPY --from=builder /a /")).
		fail(t, "builder/1", "exit code 4", "broken")
}

// testWholeRoots has links where every guest has directories for the agent's mounts, as Debian's /lib is.
func (w *workshop) testWholeRoots(t *testing.T) {
	root := []tarEntry{
		tarProgram(t, "usr/bin/busybox", "/bin/busybox"), tarFile("usr/lib/own", ""), tarFile("etc/passwd", "root:x:0:0::/root:/bin/sh\n"),
		tarSpecial(tar.TypeSymlink, "bin", "usr/bin", 0), tarSpecial(tar.TypeSymlink, "lib", "usr/lib", 0), tarSpecial(tar.TypeSymlink, "var", "tmp", 0),
	}
	dir := t.TempDir()
	writeTree(t, dir, map[string]string{
		"rootfs.tar": string(packEntries(t, root...)),
		"over.tar":   string(packEntries(t, tarFile("was-dir", "file"), tarSpecial(tar.TypeDir, "was-file", "", 0o750))),
	})
	for template, line := range map[string]string{
		"copied": "COPY --from=" + w.registry.push(t, "merged", "amd64", v1.Config{}, imageLayer(t, root...)) + " / /",
		"added":  "ADD rootfs.tar /",
	} {
		writeTree(t, dir, map[string]string{"Dockerfile": "FROM scratch\n" + line + `
RUN ["busybox", "--install", "/bin"]
RUN modprobe veth && grep -c ^veth /proc/modules >/loaded && mkdir -p /was-dir/a && touch /was-file
ADD --chmod=700 --exclude=was-dir over.tar /`})
		templateCLI(t, w.Stack, "build", template, dir)
		wantOutputs(t, w.Create(t, harness.Object{"template": template}), [][2]string{
			{"readlink /lib; readlink /var; ls /lib/", "usr/lib tmp modules own"},
			{"cat /loaded; modprobe veth; grep -c ^veth /proc/modules", "1 1"},
			{"stat -c %F:%a /was-dir /was-file", "regular file:644 directory:750"},
		})
	}
	// As in Docker, a copy does not replace a directory of the image's.
	startBuild(t, w.Caller, "bad", fromDockerfile("FROM "+w.plain, "COPY --from=copied / /")).fail(t, "1", "/bin", "is a directory")
}

// testStageFromBase takes files from a built-in template, whose layer is compressed as no other is.
func (w *workshop) testStageFromBase(t *testing.T) {
	startBuild(t, w.Caller, "slim", fromDockerfile("FROM base AS builder", "RUN sha256sum /usr/bin/bash >/tmp/sums",
		"FROM "+w.plain, "COPY --from=builder /tmp/sums /usr/bin/bash /usr/bin/")).succeed(t)
	wantOutputs(t, w.Create(t, harness.Object{"template": "slim"}), [][2]string{{"sha256sum -c /usr/bin/sums", "/usr/bin/bash: OK"}})
}

func (w *workshop) testGit(t *testing.T) {
	repository, work := testnet.NewRepository(t), t.TempDir()
	commit := func(text string) string {
		writeTree(t, work, map[string]string{"docs/page": text})
		repository.Git(t, "--work-tree", work, "add", "--all")
		repository.Git(t, "--work-tree", work, "commit", "-m", text)
		return repository.Git(t, "rev-parse", "HEAD")
	}
	first := commit("tagged")
	repository.Git(t, "tag", "-a", "-m", "one", "v1")
	commit("newest")
	const login = "Basic eC1hY2Nlc3MtdG9rZW46Z2l0LXRva2Vu" // x-access-token:git-token
	harness.Internet.Serve(t, testnet.Site{Names: []string{"git.example.com"}, Handler: testnet.RequireAuthorization(login, repository)})
	const address = "http://git.example.com/repo.git"
	recipe := fromDockerfile("FROM base", "ADD "+address+"#main:docs /docs", "ADD --keep-git-dir --checksum="+first[:10]+" "+address+"#v1 /repo")
	recipe["secrets_base64"] = map[string][]byte{"GIT_AUTH_TOKEN": []byte("git-token\n")}
	startBuild(t, w.Caller, "git", recipe).succeed(t)
	wantOutputs(t, w.Create(t, harness.Object{"template": "git"}), [][2]string{
		{"ls -A /docs; cat /docs/page", "page newest"},
		{"cd /repo; cat docs/page; echo; git -c safe.directory=/repo describe --dirty; grep -ril authorization .git", "tagged v1"},
	})
	recipe["origin"] = fromDockerfile("FROM scratch", "ADD "+address+"#absent /")["origin"]
	startBuild(t, w.Caller, "bad", recipe).fail(t, "1", "no branch, tag or commit absent")
}

func (w *workshop) testFetchesObeyEgress(t *testing.T) {
	private := harness.Internet.Serve(t, testnet.Site{Names: []string{"private.example.com"}, Zone: testnet.Private})
	other := harness.Internet.Serve(t, testnet.Site{Names: []string{"other.example.com"}})
	harness.Internet.Serve(t, testnet.Site{Names: []string{"pypi.org"}, Handler: http.RedirectHandler("http://other.example.com/", http.StatusFound)})
	for _, source := range []string{"http://private.example.com/", "http://" + private.Addr.String() + "/"} {
		startBuild(t, w.Caller, "bad", fromDockerfile("FROM scratch", "ADD "+source+" /a")).fail(t, "1", "is closed")
	}
	for _, line := range []string{"ADD http://other.example.com/ /a", "ADD http://pypi.org/ /a", "COPY --from=other.example.com/image /a /a"} {
		recipe := fromDockerfile("FROM "+w.plain, line)
		recipe["egress_profiles"] = []string{"pypi"}
		startBuild(t, w.Caller, "bad", recipe).fail(t, "1", "other.example.com is closed")
	}
	org := adminRoot + "/organizations/" + w.Admin.Do(t, http.MethodPost, adminRoot+"/organizations", harness.Object{"name": "capped"}).Text("id")
	capped := w.WithKey(w.Admin.Do(t, http.MethodPost, org+"/keys", harness.Object{"name": "test"}).Text("key"))
	w.Admin.Do(t, http.MethodPut, org+"/egress-cap", harness.Object{"allow": []string{"pypi.org"}}).Expect(t, http.StatusOK)
	startBuild(t, capped, "bad", fromDockerfile("FROM scratch", "ADD http://other.example.com/ /a")).fail(t, "1", "operator's cap")
	if count := private.Connections() + other.Connections(); count > 0 {
		t.Errorf("the host made %d connections that the build could not", count)
	}
}

// testOnBuild has an image's instructions pass through a template to a Dockerfile that copies nothing itself.
func (w *workshop) testOnBuild(t *testing.T) {
	image := w.registry.push(t, "onbuild", "amd64", v1.Config{
		Shell: []string{"/bin/env", "VIA=shell", "/bin/sh", "-c"}, Entrypoint: []string{"/bin/env", "ENTERED=yes"}, Cmd: []string{"false"},
		WorkingDir: "/in/no/layer",
		OnBuild:    []string{"COPY app.txt /", "RUN echo $VIA >/triggered", "COPY --from=base /etc/debian_version /from/", "COPY --from=tools /etc/os-release /from/"},
	}, w.busybox)
	startBuild(t, w.Caller, "parent", fromImage(image)).succeed(t)
	dir := t.TempDir()
	writeTree(t, dir, map[string]string{
		"app.txt": "app\n", "Dockerfile": "FROM base:latest AS tools\nFROM parent\nCMD echo $ENTERED $VIA >/started; exec sleep 9999\nHEALTHCHECK CMD test -s /started",
	})
	_, log := templateCLI(t, w.Stack, "build", "child", dir)
	wantWords(t, log, "[onbuild/2] RUN")
	wantOutputs(t, w.Create(t, harness.Object{"template": "child"}), [][2]string{
		{"cat /app.txt /triggered /started", "app shell yes shell"},
		{"pwd; ls /from", "/in/no/layer debian_version os-release"},
	})
}

func (w *workshop) testImageArchives(t *testing.T) {
	dir := t.TempDir()
	reference, _ := name.ParseReference(w.registry.push(t, "saved", "amd64", v1.Config{User: "app"}, w.busybox, imageLayer(t, tarFile("saved", "yes"))))
	image, err := remote.Image(reference)
	if err != nil {
		t.Fatal(err)
	}
	saved, laidOut := filepath.Join(dir, "app.tar"), filepath.Join(dir, "layout")
	index, err := layout.Write(laidOut, empty.Index)
	if err := errors.Join(err, index.AppendImage(image), tarball.WriteToFile(saved, reference, image)); err != nil {
		t.Fatal(err)
	}
	fromFile, log := templateCLI(t, w.Stack, "build", "loaded", "--image-archive", saved)
	wantWords(t, log, "2 of 2 layers ready")
	if fromLayout, _ := templateCLI(t, w.Stack, "build", "loaded", "--image-archive", laidOut); fromLayout != fromFile {
		t.Errorf("one image gave %s and %s", fromFile, fromLayout)
	}
	wantOutputs(t, w.Create(t, harness.Object{"template": "loaded"}), [][2]string{{"id -un; cat /saved", "app yes"}})
}
