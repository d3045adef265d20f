//go:build linux

package agent

import (
	"encoding/binary"
	"errors"
	"io"

	"sandbar/internal/guest"
	"sandbar/internal/guest/agent/procs"
	"sandbar/internal/guest/wire"
)

// onProcess finds the process that a request names.
func onProcess(handle func(*session, *procs.Process, wire.Args) (any, error)) func(*session) (any, error) {
	return call(func(s *session, args wire.Args) (any, error) {
		p, err := s.server.procs.Get(args.ID)
		if err != nil {
			return nil, err
		}
		return handle(s, p, args)
	})
}

func startProcess(s *session, spec guest.ProcessSpec) (any, error) {
	p, err := s.server.procs.Start(spec, s.server.currentDefaults())
	if err != nil {
		return nil, err
	}
	return p.Record(), nil
}

func runProcess(s *session, run wire.Run[guest.ProcessSpec]) (any, error) {
	p, err := s.server.procs.Start(run.Spec, s.server.currentDefaults())
	if err != nil {
		return nil, err
	}
	return readOutput(s, p, wire.Args{Cursor: run.Cursor})
}

func readOutput(s *session, p *procs.Process, args wire.Args) (any, error) {
	reader := p.Log.Attach(args.Cursor, s.header.Sequence)
	defer reader.Close()
	ctx := s.untilHangUp()
	err := s.conn.SendMessage(wire.Reply, wire.Attached[guest.Process]{Process: p.Record(), Cursor: reader.Start})
	if err == nil && reader.Gap {
		err = sendChunk(s, guest.Chunk{Stream: guest.Gap, Cursor: reader.Start})
	}
	for err == nil {
		var chunk guest.Chunk
		if chunk, err = reader.Peek(ctx); errors.Is(err, io.EOF) {
			exit := p.Record().Exit
			exit.Truncated = exit.Truncated || reader.Missed
			reader.Close()
			return nil, s.conn.SendMessage(wire.End, exit)
		}
		if err == nil {
			if err = sendChunk(s, chunk); err == nil {
				reader.Sent(chunk)
			}
		}
	}
	return nil, err
}

func sendChunk(s *session, chunk guest.Chunk) error {
	head := binary.BigEndian.AppendUint64([]byte{byte(chunk.Stream)}, uint64(chunk.Cursor))
	return s.conn.Send(wire.Output, head, chunk.Data)
}

func listProcesses(s *session) error { return sendSequence(s, nil, s.server.procs.List()) }

func describeProcess(_ *session, p *procs.Process, _ wire.Args) (any, error) { return p.Record(), nil }

func detach(s *session, p *procs.Process, _ wire.Args) (any, error) {
	p.Log.Detach(s.header.Sequence)
	return nil, nil
}

func signalProcess(_ *session, p *procs.Process, args wire.Args) (any, error) {
	return nil, p.Signal(args.Signal)
}

func input(s *session, p *procs.Process, args wire.Args) (any, error) {
	return nil, p.Input(s.untilHangUp(), args.Data)
}

func closeStdin(_ *session, p *procs.Process, _ wire.Args) (any, error) { return nil, p.CloseStdin() }

func resize(_ *session, p *procs.Process, args wire.Args) (any, error) {
	return nil, p.Resize(guest.PTYSize{Cols: args.Cols, Rows: args.Rows})
}
