package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// An upload is a build context, which a client sends straight to S3. No record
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
	request, err := s3.NewPresignClient(s.s3).PresignPutObject(ctx,
		&s3.PutObjectInput{Bucket: &s.bucket, Key: key(join(owner, kindUpload, name))}, s3.WithPresignExpires(uploadURLLifetime))
	if err != nil {
		return "", fmt.Errorf("sign the URL of upload %s: %w", name, err)
	}
	return request.URL, nil
}

// HasUpload says whether a build that starts now can count on the upload.
func (s *Store) HasUpload(ctx context.Context, owner, name string) (bool, error) {
	out, err := s.s3.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &s.bucket, Key: key(join(owner, kindUpload, name))})
	switch {
	case status(err) == http.StatusNotFound:
		return false, nil
	case err != nil:
		return false, fmt.Errorf("look for upload %s: %w", name, err)
	}
	return time.Since(aws.ToTime(out.LastModified)) < uploadFresh, nil
}

// GetUpload writes an upload to the file at path.
func (s *Store) GetUpload(ctx context.Context, owner, name, path string) error {
	out, err := s.s3.GetObject(ctx, &s3.GetObjectInput{Bucket: &s.bucket, Key: key(join(owner, kindUpload, name))})
	if err != nil {
		return fmt.Errorf("read upload %s: %w", name, err)
	}
	defer out.Body.Close()
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, out.Body)
	return errors.Join(err, file.Close())
}

func (c *collection) spentUploads() []listed {
	return slices.DeleteFunc(c.garbage(kindUpload), func(o listed) bool { return time.Since(o.modified) < uploadKept })
}
