package snapshot

import (
	"context"
	"errors"
	"io"
	"time"
)

// Bucket holds the objects under a Store. A name is "<owner>/<kind>/<id>". An object
// appears whole or not at all, and a change is durable once its method returns.
type Bucket interface {
	// Get returns a part of an object and that part's size, which is less than asked
	// for if the object ends early. Its error wraps ErrMissing if there is no object.
	Get(ctx context.Context, name string, part Range) (body io.ReadCloser, size int64, err error)
	// Stat's error wraps ErrMissing if there is no object.
	Stat(ctx context.Context, name string) (Object, error)
	// Put makes or replaces an object.
	Put(ctx context.Context, name string, data []byte) error
	// PutNew leaves an object that exists as it is. Its error then wraps ErrExists.
	PutNew(ctx context.Context, name string, data []byte) error
	// Walk shows visit, in the order of their names, the objects whose names begin with prefix
	// and sort after after, until it returns false. The prefix has at least an owner and a slash.
	Walk(ctx context.Context, prefix, after string, visit func(Object) (more bool)) error
	// Delete removes up to 1,000 objects, and passes over those that are absent.
	Delete(ctx context.Context, names []string) error
	// PutURL returns where a PUT with no credential stores the object, for so long.
	PutURL(ctx context.Context, name string, lifetime time.Duration) (string, error)
}

// List returns all the objects whose names begin with prefix.
func List(ctx context.Context, in Bucket, prefix string) (objects []Object, _ error) {
	err := in.Walk(ctx, prefix, "", func(o Object) bool {
		objects = append(objects, o)
		return true
	})
	return objects, err
}

// ErrExists is the error of a PutNew that wrote nothing.
var ErrExists = errors.New("the object exists")

// Range is Length bytes from Offset. Its zero value is a whole object.
type Range struct{ Offset, Length int64 }

// Object describes what a Bucket holds under a name.
type Object struct {
	Name string
	Size int64
	// Modified may be rounded down to the second.
	Modified time.Time
}
