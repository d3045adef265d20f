package store

import (
	"strings"
	"time"

	"sandbar/internal/sandbox"
)

// Dropped says that a record stopped pinning some S3 objects. A pin can move
// between two records while a collection reads them, so the collection reads
// these last and spares what was dropped lately.
type Dropped struct {
	ID   string    `json:"id"`
	Org  string    `json:"org"`
	Refs []string  `json:"refs"`
	At   time.Time `json:"at"`
}

// Drops are removed by the collection that no longer needs them.
var Drops = &Kind[Dropped]{
	Name: "dropped pins",
	Key:  func(d *Dropped) Key { return Sharded(DropsOf(d.Org).Partition, d.ID) },
}

// DropsOf selects an organization's Dropped records, oldest first.
func DropsOf(org string) Query { return Query{Partition: "dropped#" + org, Sharded: true} }

// drop notes the refs that org owns; built-in objects are never collected.
func (tx *Tx) drop(org string, refs []string) {
	for _, ref := range refs {
		if org == sandbox.BuiltinOrg || !strings.HasPrefix(ref, org+"/") {
			continue
		}
		if tx.dropped[org] == nil {
			tx.dropped[org] = &Dropped{ID: sandbox.NewID(""), Org: org, At: tx.Now}
		}
		tx.dropped[org].Refs = append(tx.dropped[org].Refs, ref)
		Drops.Overwrite(tx, tx.dropped[org])
	}
}
