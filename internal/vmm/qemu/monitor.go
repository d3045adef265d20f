package qemu

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// errHungUp marks a failure of the connection, as opposed to QEMU's refusal of a command.
var errHungUp = errors.New("QEMU's monitor does not answer")

// monitor is one connection that speaks QMP, QEMU's control protocol.
type monitor struct {
	conn    *net.UnixConn
	replies *json.Decoder
}

// withSocketAddr names the socket through a descriptor of its directory, since
// an address holds only 107 bytes.
func withSocketAddr(dir string, use func(*net.UnixAddr) error) error {
	handle, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer handle.Close()
	return use(&net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", handle.Fd(), socketFile)})
}

func listen(dir string) (socket *os.File, err error) {
	err = withSocketAddr(dir, func(addr *net.UnixAddr) error {
		listener, err := net.ListenUnix("unix", addr)
		if err != nil {
			return err
		}
		defer listener.Close()
		listener.SetUnlinkOnClose(false)
		socket, err = listener.File()
		return err
	})
	return socket, err
}

// converse connects for the length of talk. QEMU serves one connection at a
// time, so keeping one would lock out a successor.
func converse(ctx context.Context, dir string, talk func(*monitor) error) error {
	var conn *net.UnixConn
	err := withSocketAddr(dir, func(addr *net.UnixAddr) (err error) {
		conn, err = net.DialUnix("unix", nil, addr)
		return err
	})
	if err != nil {
		return fmt.Errorf("%w: %w", errHungUp, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	m := &monitor{conn: conn, replies: json.NewDecoder(conn)}
	if err = m.call("qmp_capabilities", nil, nil); err == nil {
		err = talk(m)
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// call runs a command and decodes its answer into result, unless that is nil.
func (m *monitor) call(command string, arguments map[string]any, result any) error {
	return m.exchange(command, arguments, nil, result)
}

// sendFile gives QEMU a descriptor, and returns the URI that migrates through it.
func (m *monitor) sendFile(file *os.File) (string, error) {
	return "fd:state", m.exchange("getfd", map[string]any{"fdname": "state"}, unix.UnixRights(int(file.Fd())), nil)
}

func (m *monitor) exchange(command string, arguments map[string]any, rights []byte, result any) error {
	// The id sets this answer apart from the greeting, from events, and from a
	// late answer to a connection that was cut.
	id := rand.Text()
	request, err := json.Marshal(struct {
		ID        string         `json:"id"`
		Execute   string         `json:"execute"`
		Arguments map[string]any `json:"arguments,omitempty"`
	}{id, command, arguments})
	if err != nil {
		return fmt.Errorf("%s: %w", command, err)
	}
	if _, _, err := m.conn.WriteMsgUnix(request, rights, nil); err != nil {
		return fmt.Errorf("%s: %w: %w", command, errHungUp, err)
	}
	for {
		var reply struct {
			ID     string
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		switch err := m.replies.Decode(&reply); {
		case err != nil:
			return fmt.Errorf("%s: %w: %w", command, errHungUp, err)
		case reply.ID != id:
		case reply.Error != nil:
			return fmt.Errorf("QEMU refused %s: %s", command, reply.Error.Desc)
		case result == nil:
			return nil
		default:
			return json.Unmarshal(reply.Return, result)
		}
	}
}
