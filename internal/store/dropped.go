package store

import (
	"slices"
	"strings"
	"time"

	"sandbar/internal/sandbox"
)

// Dropped says that one transaction changed which of an organization's S3 objects its records pin.
type Dropped struct {
	ID  string `json:"id"`
	Org string `json:"org"`
	// Refs lost a pin. A pin can move between two records while a collection reads
	// them, so the collection reads these last and spares what was dropped lately.
	Refs []string `json:"refs"`
	// Records are those that a collection must read again. Earlier releases name none, and note no pin that they add.
	Records []Key     `json:"records,omitempty"`
	At      time.Time `json:"at"`
}

// Drops are removed by the collection that no longer needs them.
var Drops = &Kind[Dropped]{
	Name: "dropped pins",
	Key:  func(d *Dropped) Key { return Sharded(DropsOf(d.Org).Partition, d.ID) },
}

// DropsOf selects an organization's Dropped records, oldest first.
func DropsOf(org string) Query { return Query{Partition: "dropped#" + org, Sharded: true} }

// notePins notes how the record at key changed its pins on org's own objects. Built-in objects
// are collected without such notes, so a sandbox of a built-in template writes none until it is saved.
func (tx *Tx) notePins(org string, key Key, before, after []string) {
	foreign := func(ref string) bool { return !strings.HasPrefix(ref, org+"/") }
	dropped := slices.DeleteFunc(without(before, after), foreign)
	if len(dropped) > 0 || len(slices.DeleteFunc(without(after, before), foreign)) > 0 {
		tx.noteChange(org, key, dropped...)
	}
}

func (tx *Tx) noteChange(org string, key Key, dropped ...string) {
	if org == sandbox.BuiltinOrg {
		return
	}
	note := tx.dropped[org]
	if note == nil {
		note = &Dropped{ID: sandbox.NewID(""), Org: org, At: tx.Now}
		tx.dropped[org] = note
	}
	if note.Refs = append(note.Refs, dropped...); !slices.Contains(note.Records, key) {
		note.Records = append(note.Records, key)
	}
	Drops.Overwrite(tx, note)
}
