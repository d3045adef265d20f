package dataplane

import (
	"context"
	"crypto/subtle"
	"errors"
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"time"

	"sandbar/internal/guest"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// An attach token is this prefix, the sandbox's short id and 128 random bits.
// The id lets a host forward an attach without reading the session.
const tokenPrefix = "dpt_"

var tokenPattern = regexp.MustCompile(`^` + tokenPrefix + `([0-9a-f]{32})[0-9a-f]{32}$`)

// IsAttachToken says whether text has the form of an attach token.
func IsAttachToken(text string) bool { return tokenPattern.MatchString(text) }

var (
	errBadToken = sandbox.Errorf(sandbox.CodeUnauthorized, "the attach token is not valid for this session")
	errRevoked  = sandbox.Errorf(sandbox.CodeConflict, "the session was revoked").With("reason", ReasonRevoked)
)

// Key makes a request safe to repeat.
type Key struct {
	// Route and Value are the key's scope, within an organization, and the key.
	Route, Value string
	// Fingerprint differs between requests that are not repeats.
	Fingerprint string
}

// once runs first, or again with the receipt that first filled in. The first
// attempt does not look for a receipt, which saves a round trip: if there is
// one the commit fails, and the next attempt reads it.
func (s *Service) once(ctx context.Context, org string, key Key, first, again func(*store.Tx, *store.GuestReceipt) error) error {
	id, attempted := hash(org+"\n"+key.Route+"\n"+key.Value), false
	return s.store.Update(ctx, func(tx *store.Tx) error {
		if attempted {
			receipt, err := store.GuestReceipts.Find(ctx, tx, store.GuestReceiptKey(id))
			switch {
			case err != nil:
				return err
			case receipt != nil && receipt.Fingerprint != key.Fingerprint:
				return sandbox.Errorf(sandbox.CodeIdempotencyConflict, "this Idempotency-Key was used for a different request")
			case receipt != nil:
				return again(tx, receipt)
			}
		}
		attempted = true
		receipt := &store.GuestReceipt{ID: id, Fingerprint: key.Fingerprint, CreatedAt: tx.Now}
		store.GuestReceipts.Put(tx, receipt)
		return first(tx, receipt)
	})
}

// RouteCreate is Route for making a session, which need not wait for a sandbox
// that is on its way to running. It returns the record unless it forwarded r.
func (s *Service) RouteCreate(w http.ResponseWriter, r *http.Request, target Target) (*sandbox.Sandbox, error) {
	return s.dispatchRecord(w, r, &search{Target: target}, runsWithSameBoot)
}

func runsWithSameBoot(record *sandbox.Sandbox) bool {
	switch {
	case record.Heading() != sandbox.Running || record.State == sandbox.Failed:
		return false
	case record.State == sandbox.Stopped && len(record.Line) == 1 && record.Head().Action == sandbox.Start:
		return true
	}
	return !slices.ContainsFunc(record.Line, func(op sandbox.Operation) bool {
		return op.Action == sandbox.Stop || op.Action == sandbox.Kill || op.Action == sandbox.Start || op.Action == sandbox.Rollback
	})
}

// CreateSession stores a session of wanted's kind and arguments, and returns it
// with its token. A repeat returns the same session with a new token.
func (s *Service) CreateSession(ctx context.Context, record *sandbox.Sandbox, wanted sandbox.Session, key Key) (*sandbox.Session, string, error) {
	token := tokenPrefix + sandbox.ShortID(record.ID) + randomHex(16)
	var session *sandbox.Session
	save := func(tx *store.Tx) {
		session.TokenHash, session.TokenExpiresAt, session.UpdatedAt = hash(token), tx.Now.Add(sandbox.AttachTokenLifetime), tx.Now
		store.Sessions.Put(tx, session)
	}
	opened := false
	err := s.once(ctx, record.Org, key, func(tx *store.Tx, receipt *store.GuestReceipt) error {
		session = &wanted
		session.ID, session.Org, session.Sandbox = wanted.Kind.NewID(), record.Org, record.ID
		session.Boot, session.CreatedAt, receipt.Session = record.Boot, tx.Now, session.ID
		save(tx)
		store.SessionEntries.Put(tx, &store.SessionEntry{Sandbox: record.ID, Session: session.ID, ExpiresAt: session.ExpiresAt()})
		if opened = wanted.Port != 0; !opened {
			return nil
		}
		return s.openForSession(ctx, tx, session)
	}, func(tx *store.Tx, receipt *store.GuestReceipt) (err error) {
		switch session, err = store.Sessions.Find(ctx, tx, store.SessionKey(receipt.Session)); {
		case err != nil:
			return err
		case session == nil:
			return sessionEnded("it expired")
		case session.Revoked:
			return sessionEnded("it was revoked")
		case session.Boot < record.Boot:
			return errRebooted
		}
		save(tx)
		return nil
	})
	if err != nil {
		return nil, "", err
	}
	if opened {
		s.applyIngress(ctx, record.ID, session.Port, func(e sandbox.Exposure) bool { return e.Port != 0 && !e.Closed })
	}
	return session, token, nil
}

var errRebooted = sessionEnded("the sandbox's processes have been stopped since")

// ForwardAttach forwards r if another host is in charge of the session's
// sandbox. token may be empty; the owner checks it. If the result is false and
// no error, serve r here: Follow and Control work from any host.
func (s *Service) ForwardAttach(w http.ResponseWriter, r *http.Request, sessionID, token string) (bool, error) {
	var sandboxID string
	if match := tokenPattern.FindStringSubmatch(token); match != nil {
		sandboxID, _ = sandbox.LongID(match[1])
	} else {
		session, err := store.Sessions.Find(r.Context(), s.store, store.SessionKey(sessionID))
		if session == nil {
			return false, err
		}
		sandboxID = session.Sandbox
	}
	record, err := s.RouteRecord(w, r, Target{Sandbox: sandboxID})
	if sandbox.CodeOf(err) == sandbox.CodeNotFound {
		return false, nil // only the token's holder may learn that
	}
	return record == nil && err == nil, err
}

// Attach returns the session that token is for.
func (s *Service) Attach(ctx context.Context, sessionID, token string) (*sandbox.Session, error) {
	if !IsAttachToken(token) {
		return nil, errBadToken
	}
	session, err := store.Sessions.Get(ctx, s.store, store.SessionKey(sessionID), sessionID)
	switch {
	case err != nil:
		return nil, err
	case subtle.ConstantTimeCompare([]byte(hash(token)), []byte(session.TokenHash)) != 1:
		return nil, errBadToken
	case session.Revoked:
		return nil, sandbox.Errorf(sandbox.CodeUnauthorized, "the session was revoked").With("reason", ReasonSessionEnded)
	case time.Now().After(session.TokenExpiresAt):
		return nil, sandbox.Errorf(sandbox.CodeUnauthorized,
			"the attach token has expired; repeat the request that made the session, with its Idempotency-Key, for a new one")
	}
	return session, nil
}

// Session reads one of a sandbox's sessions.
func (s *Service) Session(ctx context.Context, record *sandbox.Sandbox, id string) (*sandbox.Session, error) {
	return readSession(ctx, s.store, record, id)
}

func readSession(ctx context.Context, from store.Reader, record *sandbox.Sandbox, id string) (*sandbox.Session, error) {
	session, err := store.Sessions.Get(ctx, from, store.SessionKey(id), id)
	if err == nil && session.Sandbox != record.ID {
		return nil, sandbox.NotFound("session", id)
	}
	return session, err
}

// Sessions lists up to limit sessions by id, of one kind unless that is empty.
// next continues the list, and is empty at its end.
func (s *Service) Sessions(ctx context.Context, record *sandbox.Sandbox, kind sandbox.SessionKind, after string, limit int) (sessions []*sandbox.Session, next string, err error) {
	query := store.SessionsOf(record.ID)
	query.After, query.Limit = max(after, kind.Prefix()), limit+1
	ids, err := s.store.Links(ctx, query)
	if err != nil {
		return nil, "", err
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return !kind.Has(id) })
	if len(ids) > limit {
		ids, next = ids[:limit], ids[limit-1]
	}
	sessions, err = store.Sessions.FindAll(ctx, s.store, ids, store.SessionKey)
	return sessions, next, err
}

// Revoke ends a session and its connections. Its process runs on.
func (s *Service) Revoke(ctx context.Context, record *sandbox.Sandbox, id string) (session *sandbox.Session, err error) {
	err = s.store.Update(ctx, func(tx *store.Tx) (err error) {
		if session, err = readSession(ctx, tx, record, id); err == nil && !session.Revoked {
			session.Revoked, session.UpdatedAt = true, tx.Now
			store.Sessions.Put(tx, session)
		}
		return err
	})
	if err == nil {
		s.holds.end(id, errRevoked)
	}
	return session, err
}

// NoteAttach counts an attach that is not the session's first. resumed says
// that the client knows so. A first attach writes nothing.
func (s *Service) NoteAttach(ctx context.Context, id string, resumed bool) {
	if before, _ := s.attachedBefore.ContainsOrAdd(id, true); !before && !resumed {
		return
	}
	ctx = context.WithoutCancel(ctx)
	go func() {
		err := s.store.Update(ctx, func(tx *store.Tx) error {
			session, err := store.Sessions.Find(ctx, tx, store.SessionKey(id))
			if session != nil {
				session.Reconnects, session.UpdatedAt = session.Reconnects+1, tx.Now
				store.Sessions.Put(tx, session)
			}
			return err
		})
		if err != nil {
			slog.WarnContext(ctx, "cannot count a reconnect", "error", err)
		}
	}()
}

// SessionState is where a session stands.
type SessionState string

// The states of a session.
const (
	SessionPending      SessionState = "pending"
	SessionOpen         SessionState = "open"
	SessionReconnecting SessionState = "reconnecting" // attached before, but not now
	SessionClosed       SessionState = "closed"
	SessionRevoked      SessionState = "revoked"
)

// StateOf works out a session's state, which is not stored, from this host's
// connections and its guest. Call it after RouteRecord.
func (s *Service) StateOf(ctx context.Context, record *sandbox.Sandbox, session *sandbox.Session) SessionState {
	switch {
	case session.Revoked:
		return SessionRevoked
	case session.Boot != record.Boot && session.Port == 0:
		return SessionClosed
	case s.holds.held(session.ID):
		return SessionOpen
	}
	if session.Command != nil {
		switch process, err := s.peekProcess(ctx, record.ID, session.ID); {
		case errors.Is(err, guest.ErrGone), err == nil && process.Exit != nil:
			return SessionClosed
		case err == nil:
			return SessionReconnecting
		}
	}
	if session.Reconnects > 0 || s.attachedBefore.Contains(session.ID) {
		return SessionReconnecting
	}
	return SessionPending
}

func (s *Service) peekProcess(ctx context.Context, sandboxID, id string) (guest.Process, error) {
	local, err := s.acquire(Target{Sandbox: sandboxID}, 0)
	if err != nil {
		return guest.Process{}, err
	}
	defer local.Release()
	ctx, cancel := Bound(ctx, local.Drain)
	defer cancel()
	return local.Client.Get(ctx, id)
}

// TargetOf says which sandbox a session's attach uses, and as what kind of activity.
func TargetOf(session *sandbox.Session) Target {
	target := Target{Sandbox: session.Sandbox, Org: session.Org, Source: sandbox.SourceAccess}
	if session.Command != nil {
		target.Source = sandbox.SourceCommand
	}
	return target
}

// FeedOf describes a process or watch session's stream. A client that cannot
// send input gets a process whose standard input is at its end.
func FeedOf(session *sandbox.Session, interactive bool) Feed {
	feed := Feed{Boot: session.Boot, Session: session.ID}
	command := session.Command
	if command == nil {
		feed.Watch = &guest.WatchSpec{Path: session.Path, Recursive: session.Recursive}
		return feed
	}
	feed.Process = session.ID
	feed.Start = &guest.ProcessSpec{
		ID: session.ID, Argv: command.Argv, Cwd: command.Cwd, User: command.User, Env: command.Env,
		Timeout: command.Timeout, Stdin: command.Stdin && interactive,
	}
	if command.Cols != 0 {
		feed.Start.PTY = &guest.PTYSize{Cols: command.Cols, Rows: command.Rows}
	}
	return feed
}
