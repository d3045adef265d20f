package wire

import "time"

// Op names an operation. The numbers, and the field names of every message,
// are the protocol: agents live on in snapshots, so neither may change.
type Op byte

// The operations of version 1.
const (
	OpPing        Op = 1
	OpConfigure   Op = 2
	OpSetClock    Op = 3
	OpSync        Op = 4
	OpStats       Op = 5
	OpDialPort    Op = 6
	OpExportLayer Op = 7
	OpFeatures    Op = 8
	OpFinishBoot  Op = 9
	OpFreeze      Op = 10 // needs guest.Freezes

	OpStart      Op = 20
	OpRun        Op = 21
	OpOutput     Op = 22
	OpDetach     Op = 23
	OpProcesses  Op = 24
	OpProcess    Op = 25
	OpSignal     Op = 26
	OpInput      Op = 27
	OpCloseStdin Op = 28
	OpResize     Op = 29

	OpStartService Op = 30
	OpService      Op = 31

	OpStat       Op = 40
	OpListDir    Op = 41
	OpReadFile   Op = 42
	OpWriteFile  Op = 43
	OpMkdir      Op = 44
	OpRemove     Op = 45
	OpRename     Op = 46
	OpReadTar    Op = 47
	OpWriteTar   Op = 48
	OpWriteBatch Op = 49 // needs guest.WriteBatches
	OpCommit     Op = 50 // needs guest.SyncedFiles

	OpWatch         Op = 60
	OpCreateWatcher Op = 61
	OpPollWatcher   Op = 62
	OpRemoveWatcher Op = 63
	OpTrackChanges  Op = 64
	OpStopTracking  Op = 65
	OpChanges       Op = 66

	OpBuildUnpack  Op = 70
	OpBuildMount   Op = 71
	OpBuildUnmount Op = 72
)

// Sync says when a change of files must be on the disk.
type Sync byte

// The choices of Sync.
const (
	SyncNow   Sync = 0 // before the answer
	SyncLater Sync = 1 // before the answer to the next OpCommit
	SyncNever Sync = 2
)

// Header precedes the arguments of every request.
type Header struct {
	// Client tells this client's connections from those that a snapshot kept.
	Client uint64
	// Sequence orders requests that race on different connections.
	Sequence int64
	// Key, Fingerprint, At (in Unix nanoseconds) and Lasting are guest.Once.
	Key         string `cbor:",omitempty"`
	Fingerprint string `cbor:",omitempty"`
	At          int64  `cbor:",omitempty"`
	Lasting     bool   `cbor:",omitempty"`
	// Rerun only binds the key, and lets a repeat run again.
	Rerun bool `cbor:",omitempty"`
	Sync  Sync `cbor:",omitempty"`
	// User and Root are guest.As.
	User string `cbor:",omitempty"`
	Root bool   `cbor:",omitempty"`
}

// Error is the payload of a Failure frame.
type Error struct {
	Code    string
	Message string
}

// Args are the arguments of the operations that need only a few plain values.
type Args struct {
	ID        string `cbor:",omitempty"`
	Path      string `cbor:",omitempty"`
	NewPath   string `cbor:",omitempty"`
	Data      []byte `cbor:",omitempty"`
	Cursor    int64  `cbor:",omitempty"`
	Offset    int64  `cbor:",omitempty"`
	Length    int64  `cbor:",omitempty"`
	Depth     int    `cbor:",omitempty"`
	Limit     int    `cbor:",omitempty"`
	Signal    int    `cbor:",omitempty"`
	Port      int    `cbor:",omitempty"`
	Cols      uint16 `cbor:",omitempty"`
	Rows      uint16 `cbor:",omitempty"`
	Parents   bool   `cbor:",omitempty"`
	Recursive bool   `cbor:",omitempty"`
}

// Run asks to start a process and read its output.
type Run[Spec any] struct {
	Spec   Spec
	Cursor int64
}

// Attached is the reply that precedes output: Cursor is where it starts.
type Attached[Process any] struct {
	Process Process
	Cursor  int64
}

// Write precedes the content of a file.
type Write[Options any] struct {
	Path    string
	Options Options
	// Size is set in a batch, whose body is the contents one after another.
	Size int64 `cbor:",omitempty"`
}

// Made is the reply to OpMkdir.
type Made[Info any] struct {
	Info    Info
	Created bool
}

// ClockSet is the reply to OpConfigure and OpSetClock.
type ClockSet[Feature any] struct {
	// Busy is how long the agent went on working after it set the clock.
	Busy time.Duration
	// Features is only in the reply to OpConfigure.
	Features []Feature `cbor:",omitempty"`
}
