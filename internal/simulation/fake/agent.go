package fake

import (
	"errors"
	"net"
	"slices"
	"time"

	"sandbar/internal/guest"
	"sandbar/internal/guest/wire"
)

// FailingProgram exits with code 1 in a fake guest. Every other program exits with 0.
const FailingProgram = "false"

// serve answers the guest protocol until the connection or the guest ends.
func (g *Guest) serve(raw net.Conn) {
	defer raw.Close()
	for conn := wire.NewConn(raw); ; {
		_, payload, err := conn.Receive()
		if err != nil || !g.awaitRunning() {
			return
		}
		var header wire.Header
		args, err := wire.Unmarshal(payload[2:], &header)
		if err != nil {
			return
		}
		op := wire.Op(payload[1])
		result, err := g.answer(op, header, args)
		if code := guest.ErrorCode(err); code != "" {
			err = conn.SendMessage(wire.Failure, wire.Error{Code: code, Message: err.Error()})
		} else if err == nil {
			err = conn.SendMessage(wire.Reply, result)
		}
		if attached, ran := result.(wire.Attached[guest.Process]); ran && err == nil {
			err = conn.SendMessage(wire.End, attached.Process.Exit)
		}
		if op == wire.OpFreeze && result == frozen && err == nil {
			err = g.stayFrozen(conn)
		}
		if err != nil {
			return
		}
	}
}

// frozen is the answer of a guest that freezes its disk. Its writes need not wait, since a fake disk is copied in an instant.
const frozen = "frozen"

// stayFrozen is the rest of a freeze, after its first reply.
func (g *Guest) stayFrozen(conn *wire.Conn) error {
	g.mu.Lock()
	length := g.freezeTime
	g.freezes++
	g.mu.Unlock()
	time.Sleep(length)
	g.diskFrozen.Store(true)
	defer g.diskFrozen.Store(false)
	if err := conn.SendMessage(wire.Reply, nil); err != nil {
		return err
	}
	if _, _, err := conn.Receive(); err != nil {
		return err
	}
	g.GrowDisk(0) // a thaw writes the superblock
	return conn.Send(wire.End)
}

// answer's error is a refusal if the protocol has a code for it. Any other breaks the connection.
func (g *Guest) answer(op wire.Op, header wire.Header, encoded []byte) (any, error) {
	switch op {
	case wire.OpPing:
		return guest.Version, nil
	case wire.OpFeatures:
		return guest.Features(), nil
	case wire.OpConfigure:
		config := decode[guest.Config](encoded)
		g.mu.Lock()
		defer g.mu.Unlock()
		g.config = config
		return wire.ClockSet[guest.Feature]{Features: guest.Features()}, nil
	case wire.OpSetClock, wire.OpDetach:
		return nil, nil
	case wire.OpSync:
		if !g.flush() {
			return nil, errors.New("the guest ended")
		}
		return nil, nil
	case wire.OpFreeze:
		g.mu.Lock()
		refuses := g.refusesFreezes || g.flushesStuck || g.flushTime > 0
		g.mu.Unlock()
		if refuses || !g.flush() {
			return nil, guest.ErrExhausted
		}
		return frozen, nil
	case wire.OpStats:
		g.mu.Lock()
		defer g.mu.Unlock()
		return guest.Stats{CPUs: g.spec.VCPU, CPUUsec: g.cpuUsec}, nil
	case wire.OpMkdir:
		return nil, g.write(decode[wire.Args](encoded).Path, header.Sync == wire.SyncNow)
	case wire.OpStat:
		if !g.has(decode[wire.Args](encoded).Path) {
			return nil, guest.ErrNotFound
		}
		return nil, nil
	case wire.OpStart:
		return g.run(decode[guest.ProcessSpec](encoded)), nil
	case wire.OpRun:
		return wire.Attached[guest.Process]{Process: g.run(decode[wire.Run[guest.ProcessSpec]](encoded).Spec)}, nil
	case wire.OpFinishBoot:
		return guest.Booted{}, nil
	case wire.OpStartService:
		g.run(guest.ProcessSpec{Argv: decode[guest.ServiceSpec](encoded).Argv})
		return nil, nil
	case wire.OpService: // a template's start command is the first that runs
		if started := g.Started(); len(started) > 0 {
			return guest.Service{Runs: 1, Exit: exited("", started[0]).Exit}, nil
		}
		return guest.Service{}, nil
	}
	return nil, guest.ErrUnsupported
}

// decode trusts guest.Client to send what the operation takes.
func decode[T any](encoded []byte) (args T) {
	_, _ = wire.Unmarshal(encoded, &args)
	return args
}

func (g *Guest) run(spec guest.ProcessSpec) guest.Process {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.started = append(slices.Clip(g.started), spec.Argv[0])
	return exited(spec.ID, spec.Argv[0])
}

func exited(id, program string) guest.Process {
	exit := &guest.Exit{Status: guest.StatusExited}
	if program == FailingProgram {
		exit.Code = 1
	}
	return guest.Process{ID: id, Exit: exit}
}
