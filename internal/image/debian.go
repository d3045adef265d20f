package image

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

const (
	suite   = "trixie"
	keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
)

// checkArchiveAccess says why this machine cannot build from Debian's archive.
func checkArchiveAccess() error {
	if runtime.GOARCH != "amd64" {
		return fmt.Errorf("guest images are built only on amd64, and this machine is %s", runtime.GOARCH)
	}
	if _, err := os.Stat(keyring); err != nil {
		return fmt.Errorf("install the package debian-archive-keyring: %w", err)
	}
	return nil
}

func aptSources(mirror, securityMirror string) string {
	const line = "deb [signed-by=" + keyring + "] %s %s main\n"
	return fmt.Sprintf(line+line, mirror, suite, securityMirror, suite+"-security")
}

// archive runs apt in a directory of its own, apart from the machine's sources,
// settings and installed packages.
type archive struct{ dir string }

func (c *Cache) openArchive(ctx context.Context, dir string) (archive, error) {
	if err := checkArchiveAccess(); err != nil {
		return archive{}, err
	}
	err := writeFiles(dir, map[string]string{
		"apt.conf": fmt.Sprintf(`Dir "%s"; APT::Architecture "amd64"; APT::Architectures "amd64";
			Acquire::Languages "none"; Acquire::Retries "3"; APT::Update::Error-Mode "any";`+"\n", dir),
		"etc/apt/sources.list":                 aptSources(c.settings.Mirror, c.settings.SecurityMirror),
		"etc/apt/apt.conf.d/.keep":             "",
		"etc/apt/preferences.d/.keep":          "",
		"var/cache/apt/archives/partial/.keep": "",
		"var/lib/apt/lists/partial/.keep":      "",
		"var/lib/dpkg/status":                  "",
	})
	if err != nil {
		return archive{}, err
	}
	a := archive{dir: dir}
	if err := run(a.apt(ctx, "apt-get", "update")); err != nil {
		return archive{}, fmt.Errorf("read Debian's archive at %s (see SANDBAR_DEBIAN_MIRROR): %w", c.settings.Mirror, err)
	}
	return a, nil
}

func (a archive) apt(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := tool(ctx, program, args...)
	cmd.Dir = a.dir
	cmd.Env = append(cmd.Env, "APT_CONFIG="+filepath.Join(a.dir, "apt.conf"))
	return cmd
}

// resolve returns the package that a metapackage stands for today.
func (a archive) resolve(ctx context.Context, metapackage string) (string, error) {
	depends, err := output(a.apt(ctx, "apt-cache", "depends", "--important", metapackage))
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(depends)) {
		if name, ok := strings.CutPrefix(strings.TrimSpace(line), "Depends: "); ok && strings.HasPrefix(name, "linux-image-") {
			return name, nil
		}
	}
	return "", fmt.Errorf("%s depends on no kernel image: %s", metapackage, depends)
}

// extract unpacks one package, without its dependencies, into root.
func (a archive) extract(ctx context.Context, name, root string) error {
	if err := run(a.apt(ctx, "apt-get", "download", name)); err != nil {
		return err
	}
	deb, err := onlyMatch(a.dir, name+"_*.deb")
	if err != nil {
		return err
	}
	return run(tool(ctx, "dpkg-deb", "--extract", deb, root))
}

func onlyMatch(dir, pattern string) (string, error) {
	matches, err := fs.Glob(os.DirFS(dir), pattern)
	if err != nil {
		return "", err
	}
	if len(matches) != 1 {
		return "", fmt.Errorf("%s holds %d files like %s, not one", dir, len(matches), pattern)
	}
	return filepath.Join(dir, matches[0]), nil
}
