//go:build linux

package agent

import (
	"bufio"
	"io"

	"sandbar/internal/guest/wire"
)

// calls answer with one reply.
var calls = map[wire.Op]func(*session) (any, error){
	wire.OpPing:      ping,
	wire.OpConfigure: call(configure),
	wire.OpSetClock:  call(setClock),
	wire.OpSync:      syncDisk,
	wire.OpStats:     stats,
	wire.OpFeatures:  features,

	wire.OpFinishBoot:   call(finishBoot),
	wire.OpStartService: call(startService),
	wire.OpService:      describeService,

	wire.OpStart:      call(startProcess),
	wire.OpProcess:    onProcess(describeProcess),
	wire.OpDetach:     onProcess(detach),
	wire.OpSignal:     onProcess(signalProcess),
	wire.OpInput:      onProcess(input),
	wire.OpCloseStdin: onProcess(closeStdin),
	wire.OpResize:     onProcess(resize),

	wire.OpStat:       onFiles(stat),
	wire.OpWriteFile:  changing(writeFile),
	wire.OpWriteBatch: changing(writeBatch),
	wire.OpMkdir:      changing(mkdir),
	wire.OpRemove:     changing(remove),
	wire.OpRename:     changing(rename),
	wire.OpWriteTar:   changing(writeTar),
	wire.OpCommit:     commit,

	wire.OpCreateWatcher: onFiles(createWatcher),
	wire.OpRemoveWatcher: call(removeWatcher),
	wire.OpTrackChanges:  onFiles(trackChanges),
	wire.OpStopTracking:  stopTracking,

	wire.OpBuildUnpack:  call(unpackForBuild),
	wire.OpBuildMount:   call(mountForBuild),
	wire.OpBuildUnmount: call(unmountForBuild),
}

// streams send their own frames.
var streams = map[wire.Op]func(*session) error{
	wire.OpDialPort:    stream(call(dialPort)),
	wire.OpFreeze:      stream(call(freezeDisk)),
	wire.OpExportLayer: exportLayer,
	wire.OpRun:         stream(call(runProcess)),
	wire.OpOutput:      stream(onProcess(readOutput)),
	wire.OpProcesses:   listProcesses,
	wire.OpListDir:     stream(onFiles(listDir)),
	wire.OpReadFile:    stream(onFiles(readFile)),
	wire.OpReadTar:     stream(onFiles(readTar)),
	wire.OpWatch:       stream(onFiles(watch)),
	wire.OpPollWatcher: stream(call(pollWatcher)),
	wire.OpChanges:     stream(call(changes)),
}

// call decodes the arguments of a handler.
func call[Args any](handle func(*session, Args) (any, error)) func(*session) (any, error) {
	return func(s *session) (any, error) {
		var args Args
		if _, err := wire.Unmarshal(s.args, &args); err != nil {
			return nil, err
		}
		return handle(s, args)
	}
}

// stream adapts a handler that has sent its own reply.
func stream(handle func(*session) (any, error)) func(*session) error {
	return func(s *session) error {
		_, err := handle(s)
		return err
	}
}

// sendSequence sends a reply, then each item.
func sendSequence[Item any](s *session, reply any, items []Item) error {
	if err := s.conn.SendMessage(wire.Reply, reply); err != nil {
		return err
	}
	for _, item := range items {
		if err := s.conn.SendMessage(wire.Item, item); err != nil {
			return err
		}
	}
	return s.conn.Send(wire.End)
}

// sendBody sends a reply, then what produce writes.
func sendBody(s *session, reply any, produce func(io.Writer) error) error {
	if err := s.conn.SendMessage(wire.Reply, reply); err != nil {
		return err
	}
	body := bufio.NewWriterSize(wire.Body{Conn: s.conn}, wire.DataSize)
	if err := produce(body); err != nil {
		return err
	}
	if err := body.Flush(); err != nil {
		return err
	}
	return s.conn.Send(wire.End)
}
