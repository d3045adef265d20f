//go:build linux

// Package account resolves the guest's users and acts as them.
package account

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"sandbar/internal/guest"
)

// User is an identity in the guest.
type User struct {
	Name     string
	Home     string
	UID, GID int
	Groups   []int
}

// Lookup resolves a name, a uid or user:group as a container runtime does: a
// number needs no entry in /etc/passwd, and neither does root.
func Lookup(spec string) (User, error) {
	name, group, _ := strings.Cut(spec, ":")
	if name == "" {
		name = "root"
	}
	u, err := lookupUser(name, group == "")
	if err != nil || group == "" {
		return u, err
	}
	if entry, err := user.LookupGroup(group); err == nil {
		group = entry.Gid
	} else if group == "root" {
		group = "0"
	}
	gid, ok := parseID(group)
	if !ok {
		return User{}, fmt.Errorf("%w: no group %q", guest.ErrUnknownUser, group)
	}
	u.GID, u.Groups = gid, []int{gid}
	return u, nil
}

func lookupUser(name string, withGroups bool) (User, error) {
	id, numeric := parseID(name)
	lookup := user.Lookup
	if numeric {
		lookup = user.LookupId
	}
	entry, err := lookup(name)
	switch {
	case err == nil:
	case numeric:
		return User{Name: name, Home: "/", UID: id}, nil
	case name == "root":
		return User{Name: name, Home: "/"}, nil
	default:
		return User{}, fmt.Errorf("%w %q", guest.ErrUnknownUser, name)
	}

	uid, uidOK := parseID(entry.Uid)
	gid, gidOK := parseID(entry.Gid)
	if !uidOK || !gidOK {
		return User{}, fmt.Errorf("%w %q: bad ids in /etc/passwd", guest.ErrUnknownUser, name)
	}
	u := User{Name: entry.Username, Home: filepath.Join("/", entry.HomeDir), UID: uid, GID: gid}
	if withGroups {
		groups, _ := entry.GroupIds() // an image need not have /etc/group
		for _, group := range groups {
			if id, ok := parseID(group); ok {
				u.Groups = append(u.Groups, id)
			}
		}
	}
	return u, nil
}

func parseID(s string) (int, bool) {
	id, err := strconv.ParseUint(s, 10, 31)
	return int(id), err == nil
}

// Abs makes path absolute. An empty one is workdir, or else the home.
func (u User) Abs(path, workdir string) string {
	if path == "" {
		path = workdir
	}
	if path == "~" || strings.HasPrefix(path, "~/") {
		return filepath.Join(u.Home, path[1:])
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(u.Home, path)
}

// Do runs f with the user's file permissions. They hold for f's goroutine
// alone: the kernel keeps them by thread.
func (u User) Do(f func() error) error {
	if u.UID == os.Geteuid() && u.GID == os.Getegid() {
		return f()
	}
	runtime.LockOSThread()
	defer func() {
		// A thread that cannot be restored stays locked, and ends with its goroutine.
		if assume(os.Geteuid(), os.Getegid(), nil) == nil {
			runtime.UnlockOSThread()
		}
	}()
	if err := assume(u.UID, u.GID, u.Groups); err != nil {
		return fmt.Errorf("act as %s: %w", u.Name, err)
	}
	return f()
}

func assume(uid, gid int, groups []int) error {
	if err := unix.Setgroups(groups); err != nil {
		return err
	}
	if err := unix.Setfsgid(gid); err != nil {
		return err
	}
	return unix.Setfsuid(uid)
}

// Names remembers the names of owners for the length of one request.
type Names struct{ users, groups map[uint32]string }

// Of returns the names of an owner and a group, or their numbers.
func (n *Names) Of(uid, gid uint32) (owner, group string) {
	if n.users == nil {
		n.users, n.groups = map[uint32]string{}, map[uint32]string{}
	}
	if owner = n.users[uid]; owner == "" {
		owner = strconv.FormatUint(uint64(uid), 10)
		if entry, err := user.LookupId(owner); err == nil {
			owner = entry.Username
		}
		n.users[uid] = owner
	}
	if group = n.groups[gid]; group == "" {
		group = strconv.FormatUint(uint64(gid), 10)
		if entry, err := user.LookupGroupId(group); err == nil {
			group = entry.Name
		}
		n.groups[gid] = group
	}
	return owner, group
}
