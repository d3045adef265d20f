package blockserver

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"net/rpc"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
)

const (
	// A server that has not reported for overdue counts as down.
	overdue = 3 * reportInterval
	// waitsLoggedEvery keeps an outage from filling the log.
	waitsLoggedEvery = 30 * time.Second
)

// ErrLost means that the mount which a VM has open is gone. That takes the end of
// hostd, the server and the keeper all at once, or an unmount by hand.
var ErrLost = errors.New("the block server's mount was lost")

// User is one VM that reads from the server.
type User struct {
	supervisor *Supervisor
	files      map[cache.ID]cache.File
	end        func(cause error)
	// Mount tells the mount that it uses from every other.
	Mount string

	// The supervisor's mu guards these.
	process  int
	waitedAt time.Time
	disk     string
}

// Use announces a VM that will open these partial entries, which the caller holds. end is
// called, once at most, if the VM must be killed: with a snapshot.DamageError, or with ErrLost.
// It must not block. mount is empty, or for a VM of an earlier process the Mount that it had.
func (s *Supervisor) Use(mount string, files []cache.File, end func(cause error)) (*User, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.mount == nil || mount != "" && mount != s.mount.id {
		return nil, ErrLost
	}
	var once sync.Once
	user := &User{supervisor: s, files: map[cache.ID]cache.File{}, Mount: s.mount.id, end: func(cause error) { once.Do(func() { end(cause) }) }}
	for _, file := range files {
		user.files[file.ID()] = file
	}
	s.users[user] = true
	return user, nil
}

// Dir is where the paths of all served files begin.
func (u *User) Dir() string { return u.supervisor.cfg.Dirs.mount() }

// Path returns where a VMM opens a partial entry.
func (u *User) Path(file cache.File) string { return filepath.Join(u.Dir(), nodeID(file.ID()).name()) }

// ServeDisk returns where a VMM opens the overlay at path, which lies over a partial entry. It may be repeated.
func (u *User) ServeDisk(path string, under cache.File) (string, error) {
	s, node := u.supervisor, diskNode(path)
	record := s.cfg.Dirs.diskRecord(node)
	s.mu.Lock()
	u.disk = record
	s.mu.Unlock()
	_, err := os.Stat(record)
	if errors.Is(err, fs.ErrNotExist) {
		data, _ := json.Marshal(diskRecord{Path: path, Under: under.ID()}) // a string and a number cannot fail
		err = os.WriteFile(record, data, 0o600)
	}
	return filepath.Join(u.Dir(), node.name()), err
}

// forgetRemovedDisks removes the records that a crash left behind.
func (s *Supervisor) forgetRemovedDisks() error {
	records, err := os.ReadDir(s.cfg.Dirs.disks())
	for _, each := range records {
		var record diskRecord
		path := filepath.Join(s.cfg.Dirs.disks(), each.Name())
		data, readErr := os.ReadFile(path)
		_ = json.Unmarshal(data, &record) // one that was cut short names no file
		if _, statErr := os.Stat(record.Path); readErr == nil && errors.Is(statErr, fs.ErrNotExist) {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

// SetProcess names the VM's monitor. Until then, damage that any process meets in its files counts as its own.
func (u *User) SetProcess(process int) {
	u.supervisor.mu.Lock()
	defer u.supervisor.mu.Unlock()
	u.process = process
}

// WaitedAt is when the VM may last have stood still for S3 or for the server. It
// goes by files, since a clone that waits for a page which another has asked for sends no request.
func (u *User) WaitedAt() time.Time {
	s := u.supervisor
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.heardAt) > overdue {
		return time.Now()
	}
	return slices.MaxFunc([]time.Time{u.waitedAt, s.downAt}, time.Time.Compare)
}

// Waiting says whether the server's last report had the VM standing still.
func (u *User) Waiting() bool {
	s := u.supervisor
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.heardAt) > overdue || u.waitedAt.Equal(s.heardAt)
}

// Touched returns the first blocks that the VM has read of its drives. Call it once.
func (u *User) Touched(ctx context.Context) snapshot.StartList {
	s := u.supervisor
	s.mu.Lock()
	server, process := s.server, u.process
	s.mu.Unlock()
	list := snapshot.StartList{}
	if server == nil {
		return list
	}
	blocks, _ := call[map[cache.ID][]uint32](ctx, server, "Touched", process) // a server that has been replaced knows none
	for id, file := range u.files {
		if file.Part != snapshot.Memory {
			list.Add(snapshot.StartKey(file.Ref, file.Part), blocks[id])
		}
	}
	return list
}

// Close says that the VM's process has ended.
func (u *User) Close() {
	s := u.supervisor
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.users, u); u.disk != "" {
		_ = os.Remove(u.disk) // else the next hostd does
	}
}

func (s *Supervisor) allUsers() []*User {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.users))
}

// hear acts on a server's report.
func (s *Supervisor) hear(ctx context.Context, server *rpc.Client, waits []Wait) {
	type concern struct {
		Wait
		user *User
		file cache.File
		own  bool
	}
	var concerns []concern
	s.mu.Lock()
	now := time.Now()
	if server != s.server || now.Sub(s.heardAt) > overdue {
		s.downAt = now
	}
	s.server, s.heardAt = server, now
	for user := range s.users {
		for _, wait := range waits {
			if file, uses := user.files[wait.Entry]; uses {
				user.waitedAt = now
				concerns = append(concerns, concern{wait, user, file, user.process == wait.Process || user.process == 0})
			}
		}
	}
	s.mu.Unlock()

	for _, c := range concerns {
		if damage := c.damage(); damage != nil && c.own {
			slog.Error("a guest needs a block that is damaged", "ref", c.file.Ref, "error", c.Cause)
			s.cfg.Cache.NoteDamage(c.file)
			c.user.end(damage)
		} else if c.own {
			// The read may be waiting because somebody has removed the entry.
			if entry, err := s.cfg.Cache.Partial(ctx, c.file); err == nil {
				entry.Release()
			}
		}
	}
	if len(waits) > 0 {
		metrics.GetOrCreateCounter("sandbar_block_waits_total").Add(len(waits))
		s.logWaits.Do(func() { slog.Warn("guests wait for blocks", "reads", len(waits), "error", waits[0].Cause) })
	}
}
