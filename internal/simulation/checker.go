package simulation

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"sandbar/internal/control"
	"sandbar/internal/sandbox"
	"sandbar/internal/simulation/fake"
	"sandbar/internal/store"
	"sandbar/internal/store/storetest"
	"sandbar/internal/syncutil"
)

// checker follows every write of a sandbox's record, and holds it to the promises.
type checker struct {
	cluster *Cluster
	began   time.Time
	written syncutil.Broadcaster // by sandbox

	// committing makes a commit and its check one step.
	committing sync.Mutex

	mu        sync.Mutex
	ordinals  map[string]uint64
	sandboxes map[string]*model
	// inherited has the files of the copies that were not yet written when their fork ended.
	inherited map[string]files
	ended     map[string]*sandbox.Operation
	events    []event
	// digest sums up every write, with its time. Equal runs have equal digests.
	digest uint64
	broken bool
	// diskSaves counts the background saves that were recorded.
	diskSaves int
}

// event is a line of the history that a failure prints. It is formatted only then.
type event struct {
	at      time.Duration
	subject string
	format  string
	args    []any
}

func newChecker(c *Cluster) *checker {
	return &checker{
		cluster: c, began: time.Now(), ordinals: map[string]uint64{}, sandboxes: map[string]*model{}, ended: map[string]*sandbox.Operation{},
		inherited: map[string]files{},
	}
}

// name gives an id the next ordinal, unless it has one.
func (k *checker) name(id string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.nameLocked(id)
}

func (k *checker) nameLocked(id string) {
	if k.ordinals[id] == 0 {
		k.ordinals[id] = uint64(len(k.ordinals) + 1)
	}
}

// ordinal is zero for anything but the id of a host, or of a sandbox or a build that has been accepted.
func (k *checker) ordinal(id string) uint64 {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.ordinals[id]
}

// note adds to the history of a sandbox or, with any other subject, of them all.
func (k *checker) note(subject, format string, args ...any) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.noteLocked(subject, format, args...)
}

func (k *checker) noteLocked(subject, format string, args ...any) {
	k.events = append(k.events, event{time.Since(k.began), subject, format, args})
}

// historyShown is how many events a failure prints.
const historyShown = 60

// breach fails the test. It reports only the first, since the rest tend to follow from that. It needs k.mu.
func (k *checker) breach(id, format string, args ...any) {
	if k.broken || k.cluster.ctx.Err() != nil {
		return
	}
	k.broken = true
	var history []string
	for _, each := range k.events {
		if each.subject == id || k.sandboxes[each.subject] == nil && k.sandboxes[id] != nil && each.at >= k.sandboxes[id].createdAt {
			history = append(history, fmt.Sprintf("%14s  %s", each.at.Round(time.Microsecond), fmt.Sprintf(each.format, each.args...)))
		}
	}
	k.cluster.T.Errorf("seed %d, at %s, sandbox %d: %s\n%s", k.cluster.options.Seed, time.Since(k.began), k.ordinals[id],
		fmt.Sprintf(format, args...), strings.Join(history[max(0, len(history)-historyShown):], "\n"))
}

// report is breach for a caller who does not hold k.mu.
func (k *checker) report(id, format string, args ...any) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.breach(id, format, args...)
}

// record returns a sandbox as it was last written. Do not change it.
func (k *checker) record(id string) *sandbox.Sandbox {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.sandboxes[id].record
}

func (k *checker) guest(id string) *fake.Guest {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.sandboxes[id].guest
}

func (k *checker) sandboxIDs() []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.SortedFunc(maps.Keys(k.sandboxes), func(a, b string) int { return int(k.ordinals[a]) - int(k.ordinals[b]) })
}

// await returns an operation once it has ended.
func (k *checker) await(accepted control.Accepted) (*sandbox.Operation, error) {
	ctx, cancel := context.WithTimeout(k.cluster.ctx, k.cluster.patience())
	defer cancel()
	for {
		written, stop := k.written.Subscribe(accepted.SandboxID)
		k.mu.Lock()
		op := k.ended[accepted.OperationID]
		k.mu.Unlock()
		if op == nil {
			select {
			case <-written:
			case <-ctx.Done():
			}
		}
		if stop(); op != nil {
			time.Sleep(time.Nanosecond) // lets the writer finish what it does at this instant
			return op, nil
		}
		if ctx.Err() != nil {
			k.report(accepted.SandboxID, "an operation never ended")
			return nil, ctx.Err()
		}
	}
}

// checkedTable shows the checker every commit that takes effect.
type checkedTable struct {
	*storetest.Memory
	checker *checker
}

func (t checkedTable) Commit(ctx context.Context, change store.Commit) error {
	t.checker.committing.Lock()
	defer t.checker.committing.Unlock()
	err := t.Memory.Commit(ctx, change)
	if err == nil {
		t.checker.committed(change)
	}
	return err
}

func isSandbox(write store.Write) bool { return write.Key.Kind() == "sandbox" && write.Item != nil }

// subjectIn is the oldest sandbox that change writes, or else its build, or "".
func subjectIn(change store.Commit) (oldest string) {
	build := ""
	for _, write := range change.Writes {
		if id := subjectOf(write.Key); isSandbox(write) && (oldest == "" || id < oldest) {
			oldest = id
		} else if isBuild(write) {
			build = id
		}
	}
	return cmp.Or(oldest, build)
}

func isBuild(write store.Write) bool { return write.Key.Kind() == "build" && write.Item != nil }

func (k *checker) committed(change store.Commit) {
	var records []*sandbox.Sandbox
	var ended []*sandbox.Operation
	for _, write := range change.Writes {
		if isSandbox(write) {
			records = append(records, decode[sandbox.Sandbox](k, write.Item))
		} else if write.Key.Kind() == "operation" && write.Item.Expires != 0 { // only those that have ended expire
			ended = append(ended, decode[sandbox.Operation](k, write.Item))
		}
	}
	slices.SortFunc(records, func(a, b *sandbox.Sandbox) int { return strings.Compare(a.ID, b.ID) })
	slices.SortFunc(ended, func(a, b *sandbox.Operation) int { return int(a.Seq - b.Seq) })
	k.mu.Lock()
	defer k.mu.Unlock()
	var copies []string
	// A fork's first children are written with their parent, whose model hands them its files.
	for _, record := range records {
		if k.sandboxes[record.ID] == nil {
			k.sandboxes[record.ID] = newModel(k, record)
			k.nameLocked(record.ID)
		}
		for _, op := range record.Line {
			copies = append(copies, op.Children...)
		}
	}
	for _, op := range ended {
		copies = append(copies, op.Children...)
	}
	// A large fork's later copies can be rung for before they are written.
	for _, id := range copies {
		k.nameLocked(id)
	}
	if i := slices.IndexFunc(change.Writes, isBuild); i >= 0 {
		k.nameLocked(subjectOf(change.Writes[i].Key))
	}
	for _, record := range records {
		k.follow(record, slices.DeleteFunc(slices.Clone(ended), func(op *sandbox.Operation) bool { return op.Sandbox != record.ID }))
		k.written.Broadcast(record.ID)
	}
}

func decode[T any](k *checker, item *store.Item) *T {
	record := new(T)
	document, err := item.Document()
	if err == nil {
		err = json.Unmarshal(document, record)
	}
	if err != nil {
		k.report("", "cannot read %s: %v", item.Partition, err)
	}
	return record
}

// follow takes in one write of a sandbox, and the operations that it ended. It needs k.mu.
func (k *checker) follow(record *sandbox.Sandbox, ended []*sandbox.Operation) {
	for _, op := range ended {
		k.noteLocked(record.ID, "operation %d, %s by %q, has %s: %v", op.Seq, op.Action, op.By, op.State, op.Error)
		k.ended[op.ID] = op
	}
	k.noteLocked(record.ID, "written: %v", summary{k, record})
	hash := fnv.New64a()
	_, _ = fmt.Fprint(hash, time.Since(k.began), k.ordinals[record.ID], k.ordinals[record.Host], record.State, record.LastSeq)
	k.digest += hash.Sum64()
	k.sandboxes[record.ID].follow(record, ended)
}

// summary prints the part of a record that a history needs.
type summary struct {
	checker *checker
	record  *sandbox.Sandbox
}

func (s summary) String() string {
	text := fmt.Sprintf("%s, epoch %d", s.record.State, s.record.Epoch)
	if on := s.checker.cluster.hostByID(s.record.Host); on != nil {
		text += ", on " + on.Name
	}
	if s.record.State == sandbox.Failed {
		text += fmt.Sprintf(" (%v)", s.record.Failure)
	}
	parts := []string{text}
	for _, op := range s.record.Line {
		parts = append(parts, fmt.Sprintf("%s is %s", op.Action, op.State))
	}
	return strings.Join(parts, "; ")
}
