package snapshot

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Builtin owns the built-in templates, whose objects every owner may use.
const Builtin = "builtin"

// Kind is the middle part of a ref.
type Kind string

// The kinds of ref that records hold.
const (
	KindManifest Kind = "manifests"
	KindBlob     Kind = "blobs"
)

const (
	kindPack  Kind = "packs"
	kindClaim Kind = "claims"
	kindSweep Kind = "sweeps"
)

var (
	// ErrInvalid means that a ref, an owner or a request is malformed, or would
	// share objects between owners.
	ErrInvalid = errors.New("invalid snapshot request")
	// ErrMissing and ErrCorrupt are the causes of a DamageError.
	ErrMissing = errors.New("missing")
	ErrCorrupt = errors.New("corrupt")
	// ErrNewerVersion means that a later release wrote the manifest.
	ErrNewerVersion = errors.New("written in a newer format")
)

// DamageError names an object that is missing or corrupt. Unlike a failure to
// reach S3, it will not pass with time.
type DamageError struct {
	Object string // "<owner>/<kind>/<name>"
	Err    error  // wraps ErrMissing or ErrCorrupt
}

func (e *DamageError) Error() string { return fmt.Sprintf("object %s is %v", e.Object, e.Err) }
func (e *DamageError) Unwrap() error { return e.Err }

func corrupt(object, format string, args ...any) error {
	return &DamageError{Object: object, Err: fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))}
}

func isDamage(err error) bool {
	_, ok := errors.AsType[*DamageError](err)
	return ok
}

var (
	ownerPattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)
	idPattern    = regexp.MustCompile(`^[0-9a-f]{32}$`)
	namePatterns = map[Kind]*regexp.Regexp{
		KindManifest: idPattern,
		kindPack:     idPattern,
		KindBlob:     regexp.MustCompile(`^[0-9a-f]{64}$`),
	}
)

// BlobRef returns the ref of owner's blob with this SHA-256, given in hex.
func BlobRef(owner, digest string) string { return join(owner, KindBlob, digest) }

// ParseRef splits "<owner>/manifests/<id>" or "<owner>/blobs/<sha256 hex>".
func ParseRef(ref string) (owner string, kind Kind, name string, err error) {
	owner, kind, name = split(ref)
	if !isRef(ref, KindManifest) && !isRef(ref, KindBlob) {
		return "", "", "", fmt.Errorf("%q names neither a manifest nor a blob: %w", ref, ErrInvalid)
	}
	return owner, kind, name, nil
}

func join(owner string, kind Kind, name string) string {
	return owner + "/" + string(kind) + "/" + name
}

func split(ref string) (owner string, kind Kind, name string) {
	owner, rest, _ := strings.Cut(ref, "/")
	middle, name, _ := strings.Cut(rest, "/")
	return owner, Kind(middle), name
}

func isRef(ref string, want Kind) bool {
	owner, kind, name := split(ref)
	return kind == want && ownerPattern.MatchString(owner) && namePatterns[want].MatchString(name)
}

func checkOwner(owner string) error {
	if !ownerPattern.MatchString(owner) {
		return fmt.Errorf("owner %q is not 1 to 64 letters, digits, _ and -: %w", owner, ErrInvalid)
	}
	return nil
}

// checkUsable refuses a ref that is malformed or belongs to another organization.
func checkUsable(user string, kind Kind, refs ...string) error {
	for _, ref := range refs {
		if !isRef(ref, kind) {
			return fmt.Errorf("%q is not a ref to %s: %w", ref, kind, ErrInvalid)
		}
		if owner, _, _ := split(ref); owner != user && owner != Builtin {
			return fmt.Errorf("%s may not use %s: %w", user, ref, ErrInvalid)
		}
	}
	return nil
}

func newID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}
