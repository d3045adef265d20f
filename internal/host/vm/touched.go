package vm

import (
	"context"
	"maps"
	"time"

	"sandbar/internal/snapshot"
	"sandbar/internal/syncutil"
)

// startSamples are the pauses before each look at what a new VM has touched. They
// grow, so that what was touched first is kept when the list cannot hold it all.
var startSamples = []time.Duration{150 * time.Millisecond, 450 * time.Millisecond, 2 * time.Second, 7 * time.Second}

// recordStart notes what the guest touches in its first seconds, for a cold host to fetch ahead.
// The VM's own snapshots carry that list. shared says that other sandboxes start from Parent too, and so it gets the list.
func (v *VM) recordStart(shared bool) {
	m, list := v.manager, snapshot.StartList{}
	for _, pause := range startSamples {
		if !syncutil.SleepUnless(m.life, pause, v.Done()) || !v.Alive() {
			break
		}
		blocks := snapshot.BlocksOf(v.monitor.Touched(), v.memoryBytes())
		if len(blocks) == 0 || len(blocks) > snapshot.MaxStartMemoryBlocks && len(list) > 0 {
			continue // the guest has begun its work, and no start touches all that
		}
		list = snapshot.StartList{}
		list.Add(string(snapshot.Memory), blocks)
		v.touched.Store(new(list))
	}
	ctx, cancel := context.WithTimeout(m.life, time.Minute)
	defer cancel()
	if v.blocks != nil {
		drives := v.blocks.Touched(ctx)
		maps.Copy(drives, list)
		list = drives
		v.touched.Store(new(list))
	}
	if shared {
		m.Cache.NoteStart(ctx, v.Parent, list)
	}
}

// likelyTouched is the list for a snapshot of this VM. A guest that keeps its memory has what
// it read of its drives in its page cache, and one that boots has no use for the memory's.
func (v *VM) likelyTouched(diskOnly bool) snapshot.StartList {
	recorded := v.touched.Load()
	if recorded == nil {
		return nil
	}
	list := maps.Clone(*recorded)
	maps.DeleteFunc(list, func(key string, _ []uint32) bool { return (key == string(snapshot.Memory)) == diskOnly })
	return list
}
