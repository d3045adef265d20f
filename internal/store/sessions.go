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

// GuestReceipt is what a keyed request on the data plane did.
type GuestReceipt struct {
	// ID is a hash of the organization, the route and the key.
	ID          string            `json:"id"`
	Fingerprint string            `json:"fingerprint"`
	Session     string            `json:"session,omitempty"`
	Exposure    *sandbox.Exposure `json:"exposure,omitempty"`
	CreatedAt   time.Time         `json:"created_at"`
}

// GuestReceiptKey locates a GuestReceipt.
func GuestReceiptKey(id string) Key { return Single("guest-receipt", id) }

// GuestReceipts outlast their sessions, so that a late retry is refused and not run again.
var GuestReceipts = &Kind[GuestReceipt]{
	Name:    "receipt",
	Key:     func(r *GuestReceipt) Key { return GuestReceiptKey(r.ID) },
	Expires: func(r *GuestReceipt) time.Time { return r.CreatedAt.Add(sandbox.SessionLifetime + time.Hour) },
}

// TicketKey locates a ticket by the hash of its secret.
func TicketKey(hash string) Key { return Single("ticket", hash) }

// Tickets never change.
var Tickets = &Kind[sandbox.Ticket]{
	Name:    "ticket",
	Key:     func(t *sandbox.Ticket) Key { return TicketKey(t.Hash) },
	Expires: func(t *sandbox.Ticket) time.Time { return t.ExpiresAt.Add(time.Second) },
}
