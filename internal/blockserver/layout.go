// Package blockserver shows the cache's partial entries, and the disks that lie over
// them, as ordinary files of a FUSE file system. A VMM opens or maps those like any other.
//
// Three processes hold the mount's descriptor, and the mount lasts as long as any of them:
//
//   - hostd, whose Supervisor starts the other two and replaces one that ends.
//   - The server, which runs Serve. It keeps nothing that another could not find on disk.
//   - The keeper, which only sleeps.
//
// So if any two are killed, a guest only waits. The kernel then sends the requests that
// were not answered to the next server.
package blockserver

import (
	"crypto/sha256"
	"encoding/binary"
	"path/filepath"
	"strconv"

	"sandbar/internal/snapshot/cache"
)

// The descriptors that the server inherits. The keeper inherits the first.
const (
	deviceFD  = 3
	controlFD = 4
)

// Dirs says where the server's files are.
type Dirs struct {
	// Own is the server's own directory, and Cache the one that was given to cache.Open.
	Own, Cache string
}

// DirsUnder returns the directories of a host.
func DirsUnder(hostDir string) Dirs {
	return Dirs{Own: filepath.Join(hostDir, "blocks"), Cache: filepath.Join(hostDir, "cache")}
}

func (d Dirs) own(name string) string { return filepath.Join(d.Own, name) }
func (d Dirs) mount() string          { return d.own("mount") }
func (d Dirs) disks() string          { return d.own("disks") }

func (d Dirs) diskRecord(node nodeID) string { return filepath.Join(d.disks(), node.name()) }

// nodeID is a file's number in FUSE, and in hexadecimal its name. That of a partial entry is its cache.ID.
type nodeID uint64

// diskBit marks the id of a writable disk.
const diskBit nodeID = 1 << 63

func diskNode(path string) nodeID {
	sum := sha256.Sum256([]byte(path))
	return nodeID(binary.BigEndian.Uint64(sum[:])) | diskBit
}

func (n nodeID) isDisk() bool { return n&diskBit != 0 }
func (n nodeID) name() string { return strconv.FormatUint(uint64(n), 16) }

// diskRecord tells the server of a writable disk.
type diskRecord struct {
	// Path is that of the overlay.
	Path  string   `json:"path"`
	Under cache.ID `json:"under"`
}
