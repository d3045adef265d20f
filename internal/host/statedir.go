package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"sandbar/internal/sandbox"
	"sandbar/internal/vmm"
)

const stateVersion = 1

// versioned leads every state file.
type versioned struct {
	Version int `json:"version"`
}

// hostState is host.json.
type hostState struct {
	versioned
	ID string `json:"id"`
}

// machineState is a VM's state.json. It is written once the VM is fit to be a
// sandbox, before the table says so; a directory without one is debris.
type machineState struct {
	versioned
	Sandbox string        `json:"sandbox"`
	Epoch   int64         `json:"epoch"`
	Parent  string        `json:"parent"`
	Image   sandbox.Image `json:"image"`
	Shape   sandbox.Shape `json:"shape"`
	// Compat is that of the VMM that runs it, which a later hostd may no longer start.
	Compat sandbox.Compat `json:"compat"`
	Spec   vmm.Spec       `json:"spec"`
}

func writeState(path string, state any) error {
	encoded, err := json.Marshal(state)
	if err == nil {
		err = renameio.WriteFile(path, encoded, 0o600)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

// writeStateSoon is writeState that does not wait for the disk, where a sync can
// queue behind whole memory images. Only a crash of the machine can tell, which
// ends the VM too, and at worst leaves the file empty.
func writeStateSoon(path string, state any) error {
	draft := path + ".new"
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err = json.NewEncoder(file).Encode(state); err == nil {
		err = os.Rename(draft, path)
	}
	go func() { _, _ = file.Sync(), file.Close() }()
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

// errEmptyState is what a crash soon after writeStateSoon leaves.
var errEmptyState = errors.New("it is empty")

func readState(path string, state any) error {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if len(encoded) == 0 {
		return fmt.Errorf("read %s: %w", path, errEmptyState)
	}
	var header versioned
	if err := json.Unmarshal(encoded, &header); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	if header.Version != stateVersion {
		return fmt.Errorf("read %s: its format is version %d, and this release knows %d", path, header.Version, stateVersion)
	}
	return json.Unmarshal(encoded, state)
}

// claimDir locks the state directory against a second daemon and returns the host's id.
func claimDir(dir string) (id string, unlock func() error, err error) {
	lock, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return "", nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return "", nil, errors.Join(fmt.Errorf("another hostd is using %s: %w", dir, err), lock.Close())
	}
	path := filepath.Join(dir, "host.json")
	var state hostState
	if err = readState(path, &state); errors.Is(err, fs.ErrNotExist) {
		state = hostState{versioned{stateVersion}, sandbox.NewID("")}
		err = writeState(path, state)
	}
	if err != nil {
		return "", nil, errors.Join(err, lock.Close())
	}
	return state.ID, lock.Close, nil
}
