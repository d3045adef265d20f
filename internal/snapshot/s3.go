package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// Prefix precedes an object's name in its S3 key.
const Prefix = "snapshots/"

// s3Bucket is the Bucket of a deployment on AWS.
type s3Bucket struct {
	s3   *s3.Client
	name *string
}

// S3 returns the named bucket of S3, which must exist.
func S3(cfg aws.Config, name string) Bucket {
	return s3Bucket{name: &name, s3: s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.UsePathStyle = o.BaseEndpoint != nil
		// We check our own hashes, and emulators get the SDK's wrong on ranges.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	})}
}

// New returns a Store on the named bucket of S3.
func New(cfg aws.Config, bucket string) *Store { return On(S3(cfg, bucket)) }

func (b s3Bucket) Get(ctx context.Context, name string, part Range) (io.ReadCloser, int64, error) {
	input := &s3.GetObjectInput{Bucket: b.name, Key: key(name)}
	if part != (Range{}) {
		input.Range = aws.String(fmt.Sprintf("bytes=%d-%d", part.Offset, part.Offset+part.Length-1))
	}
	out, err := b.s3.GetObject(ctx, input)
	_, absent := errors.AsType[*types.NoSuchKey](err)
	switch {
	case absent:
		return nil, 0, ErrMissing
	case status(err) == http.StatusRequestedRangeNotSatisfiable:
		return http.NoBody, 0, nil
	case err != nil:
		return nil, 0, err
	case aws.ToInt64(out.ContentLength) < 0:
		return nil, 0, errors.Join(errors.New("the response has no Content-Length"), out.Body.Close())
	}
	return out.Body, aws.ToInt64(out.ContentLength), nil
}

func (b s3Bucket) Stat(ctx context.Context, name string) (Object, error) {
	out, err := b.s3.HeadObject(ctx, &s3.HeadObjectInput{Bucket: b.name, Key: key(name)})
	if status(err) == http.StatusNotFound {
		return Object{}, ErrMissing
	} else if err != nil {
		return Object{}, err
	}
	return Object{name, aws.ToInt64(out.ContentLength), aws.ToTime(out.LastModified)}, nil
}

func (b s3Bucket) Put(ctx context.Context, name string, data []byte) error {
	_, err := b.s3.PutObject(ctx, &s3.PutObjectInput{Bucket: b.name, Key: key(name), Body: bytes.NewReader(data)})
	return err
}

func (b s3Bucket) PutNew(ctx context.Context, name string, data []byte) error {
	_, err := b.s3.PutObject(ctx, &s3.PutObjectInput{Bucket: b.name, Key: key(name), Body: bytes.NewReader(data), IfNoneMatch: aws.String("*")})
	if code := status(err); code == http.StatusPreconditionFailed || code == http.StatusConflict {
		return ErrExists
	}
	return err
}

func (b s3Bucket) Walk(ctx context.Context, prefix, after string, visit func(Object) bool) error {
	input := &s3.ListObjectsV2Input{Bucket: b.name, Prefix: key(prefix)}
	if after != "" {
		input.StartAfter = key(after)
	}
	for pages := s3.NewListObjectsV2Paginator(b.s3, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		for _, o := range page.Contents {
			// Some emulators ignore StartAfter.
			name := strings.TrimPrefix(aws.ToString(o.Key), Prefix)
			if name > after && !visit(Object{name, aws.ToInt64(o.Size), aws.ToTime(o.LastModified)}) {
				return nil
			}
		}
	}
	return nil
}

func (b s3Bucket) Delete(ctx context.Context, names []string) error {
	request := &types.Delete{Quiet: aws.Bool(true)}
	for _, name := range names {
		request.Objects = append(request.Objects, types.ObjectIdentifier{Key: key(name)})
	}
	out, err := b.s3.DeleteObjects(ctx, &s3.DeleteObjectsInput{Bucket: b.name, Delete: request})
	if err == nil && len(out.Errors) > 0 {
		first := out.Errors[0]
		return fmt.Errorf("S3 kept %d of them, such as %s: %s", len(out.Errors), aws.ToString(first.Key), aws.ToString(first.Message))
	}
	return err
}

func (b s3Bucket) PutURL(ctx context.Context, name string, lifetime time.Duration) (string, error) {
	request, err := s3.NewPresignClient(b.s3).PresignPutObject(ctx, &s3.PutObjectInput{Bucket: b.name, Key: key(name)}, s3.WithPresignExpires(lifetime))
	if err != nil {
		return "", err
	}
	return request.URL, nil
}

func key(name string) *string { return aws.String(Prefix + name) }

// status returns the HTTP status with which S3 refused a request, or 0.
func status(err error) int {
	if refusal, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		return refusal.HTTPStatusCode()
	}
	return 0
}
