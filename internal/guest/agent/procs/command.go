//go:build linux

package procs

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"sandbar/internal/guest"
	"sandbar/internal/guest/agent/account"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// command is a spec with its defaults filled in and its names resolved.
type command struct {
	user account.User
	path string
	dir  string
	env  []string
}

func resolve(spec guest.ProcessSpec, defaults guest.Config) (command, error) {
	if len(spec.Argv) == 0 || spec.Argv[0] == "" {
		return command{}, fmt.Errorf("%w: the command is empty", guest.ErrInvalid)
	}
	if spec.User == "" {
		spec.User = defaults.User
	}
	user, err := account.Lookup(spec.User)
	if err != nil {
		return command{}, err
	}
	cmd := command{user: user, dir: user.Abs(spec.Cwd, defaults.Workdir)}
	if info, err := os.Stat(cmd.dir); err != nil || !info.IsDir() {
		if spec.Cwd != "" {
			return command{}, fmt.Errorf("%s: %w", cmd.dir, guest.ErrBadCwd)
		}
		// System users often have no home, and a deleted default must not
		// stop the command that would bring it back.
		cmd.dir = "/"
	}

	env := map[string]string{"PATH": defaultPath, "HOME": user.Home, "USER": user.Name, "LOGNAME": user.Name}
	if spec.PTY != nil {
		env["TERM"] = "xterm-256color"
	}
	maps.Copy(env, defaults.Env)
	maps.Copy(env, spec.Env)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		cmd.env = append(cmd.env, name+"="+env[name])
	}
	cmd.path, err = lookPath(spec.Argv[0], env["PATH"], cmd.dir)
	return cmd, err
}

// lookPath differs from exec.LookPath in using the child's PATH and directory.
func lookPath(name, searchPath, cwd string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	cause := guest.ErrNotFound
	for _, dir := range filepath.SplitList(searchPath) {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(cwd, dir)
		}
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			if info.Mode()&0o111 != 0 {
				return path, nil
			}
			cause = guest.ErrPermission
		}
	}
	return "", fmt.Errorf("executable %q in PATH: %w", name, cause)
}

func (c command) credential() *syscall.Credential {
	if os.Geteuid() != 0 && c.user.UID == os.Geteuid() {
		return nil
	}
	credential := &syscall.Credential{Uid: uint32(c.user.UID), Gid: uint32(c.user.GID)}
	for _, group := range c.user.Groups {
		credential.Groups = append(credential.Groups, uint32(group))
	}
	return credential
}
