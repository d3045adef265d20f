package store

import (
	"time"

	"sandbar/internal/sandbox"
)

// SessionKey locates a session.
func SessionKey(id string) Key { return Single("session", id) }

// Sessions are read at every attach.
var Sessions = &Kind[sandbox.Session]{
	Name:    "session",
	Key:     func(s *sandbox.Session) Key { return SessionKey(s.ID) },
	Expires: (*sandbox.Session).ExpiresAt,
}

// SessionEntry lists a session under its sandbox. Unlike a link, it expires.
type SessionEntry struct {
	Sandbox   string    `json:"sandbox"`
	Session   string    `json:"session"`
	ExpiresAt time.Time `json:"expires_at"`
}

// SessionsOf selects a sandbox's SessionEntries, by session id.
func SessionsOf(sandboxID string) Query { return Query{Partition: "sandbox-sessions#" + sandboxID} }

// SessionEntries are written with their session.
var SessionEntries = &Kind[SessionEntry]{
	Name:    "session",
	Key:     func(e *SessionEntry) Key { return Key{SessionsOf(e.Sandbox).Partition, e.Session} },
	Expires: func(e *SessionEntry) time.Time { return e.ExpiresAt },
}

// TicketKey locates a ticket by the hash of its secret.
func TicketKey(hash string) Key { return Single("ticket", hash) }

// Tickets never change.
var Tickets = &Kind[sandbox.Ticket]{
	Name:    "ticket",
	Key:     func(t *sandbox.Ticket) Key { return TicketKey(t.Hash) },
	Expires: func(t *sandbox.Ticket) time.Time { return t.ExpiresAt.Add(time.Second) },
}
