//go:build linux

package local

import (
	"errors"
	"os"

	"sandbar/internal/local/emulator"
	"sandbar/internal/local/faults"
)

// startAWS returns one URL that answers for every service, wherever each runs.
func startAWS(d *directory) (url string, stop func() error, _ error) {
	for _, name := range []string{"records", "s3"} {
		if err := os.MkdirAll(d.join("aws", name), 0o700); err != nil {
			return "", nil, err
		}
	}
	own, err := emulator.Start(d.join("aws", "s3"))
	if err != nil {
		return "", nil, err
	}
	stopOwn := func() error {
		defer emulator.AwaitSave(recordsDir(d.path))
		return own.Close()
	}
	if !emulator.AnyExternal() {
		return own.URL, stopOwn, nil
	}
	router, err := faults.Start(faults.Options{
		Upstream:          own.Endpoint,
		SerializeDynamoDB: true,
		Unrecorded:        true,
	})
	if err != nil {
		return "", nil, errors.Join(err, own.Close())
	}
	return router.URL, func() error { return errors.Join(router.Close(), stopOwn()) }, nil
}
