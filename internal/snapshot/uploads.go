package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
)

// An upload is a build context, which a client sends straight to the bucket. No record
// pins it: it is offered to builds for uploadFresh, and kept for longer than
// the last of them can take.
const (
	kindUpload Kind = "uploads"

	uploadURLLifetime = time.Hour
	uploadFresh       = 24 * time.Hour
	uploadKept        = 2 * uploadFresh
)

// UploadURL returns where a PUT with no credential stores owner's upload of that name.
func (s *Store) UploadURL(ctx context.Context, owner, name string) (string, error) {
	url, err := s.bucket.PutURL(ctx, join(owner, kindUpload, name), uploadURLLifetime)
	if err != nil {
		return "", fmt.Errorf("sign the URL of upload %s: %w", name, err)
	}
	return url, nil
}

// HasUpload says whether a build that starts now can count on the upload.
func (s *Store) HasUpload(ctx context.Context, owner, name string) (bool, error) {
	upload, err := s.bucket.Stat(ctx, join(owner, kindUpload, name))
	switch {
	case errors.Is(err, ErrMissing):
		return false, nil
	case err != nil:
		return false, fmt.Errorf("look for upload %s: %w", name, err)
	}
	return time.Since(upload.Modified) < uploadFresh, nil
}

// GetUpload writes an upload to the file at path.
func (s *Store) GetUpload(ctx context.Context, owner, name, path string) error {
	body, _, err := s.bucket.Get(ctx, join(owner, kindUpload, name), Range{})
	if err != nil {
		return fmt.Errorf("read upload %s: %w", name, err)
	}
	defer body.Close()
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, body)
	return errors.Join(err, file.Close())
}
