package snapshot

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
)

const (
	kindStart Kind = "starts"

	maxStartListBytes = 1 << 20
	// MaxStartMemoryBlocks and MaxStartDriveBlocks bound a StartList: 64 MiB of memory, and 16 MiB of all drives together.
	MaxStartMemoryBlocks = 1024
	MaxStartDriveBlocks  = 256
)

// StartList has the blocks that a start from a snapshot is likely to touch, by StartKey.
// It is only a hint: a wrong or missing one makes a start slower.
type StartList map[string][]uint32

// StartKey names a file in a StartList: a layer by its ref, and a part of the snapshot itself by that part.
func StartKey(ref string, part Part) string {
	if part == Content {
		return ref
	}
	return string(part)
}

// Add appends the blocks that l lacks, as far as its bounds allow, and returns how many those were.
func (l StartList) Add(key string, blocks []uint32) (added int) {
	room := MaxStartMemoryBlocks - len(l[string(Memory)])
	if key != string(Memory) {
		room = MaxStartDriveBlocks + len(l[string(Memory)])
		for _, listed := range l {
			room -= len(listed)
		}
	}
	for _, index := range blocks {
		if added < room && !slices.Contains(l[key], index) {
			l[key], added = append(l[key], index), added+1
		}
	}
	return added
}

// StartList returns the list of a snapshot. It is empty if there is none, or a damaged one.
func (s *Store) StartList(ctx context.Context, ref string) (StartList, error) {
	list := StartList{}
	data, err := s.readRange(ctx, startOf(ref), Range{0, maxStartListBytes})
	if err != nil && !isDamage(err) {
		return list, err
	}
	var stored StartList
	_ = json.Unmarshal(data, &stored) // see above
	for key, blocks := range stored {
		list.Add(key, blocks)
	}
	return list, nil
}

// PutStartList replaces the list of a snapshot. Collection removes it with the snapshot.
func (s *Store) PutStartList(ctx context.Context, ref string, list StartList) error {
	data, err := json.Marshal(list)
	if err != nil {
		return fmt.Errorf("encode the start list of %s: %w", ref, err)
	}
	return s.put(ctx, startOf(ref), data)
}

func startOf(manifest string) string {
	owner, _, id := split(manifest)
	return join(owner, kindStart, id)
}
