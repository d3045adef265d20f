package rest

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"reflect"
	"strings"
	"unicode/utf8"

	"sandbar/internal/sandbox"
)

// Body reads the whole body, up to the route's limit. Each call leaves c.R.Body
// at its start, so the request can still be forwarded.
func (c *Call) Body() ([]byte, error) {
	if c.body == nil {
		tooLarge := WithStatus(http.StatusRequestEntityTooLarge,
			sandbox.Errorf(sandbox.CodeInvalid, "the request body is over the limit of %d bytes", c.Route.MaxBody))
		if c.R.ContentLength > c.Route.MaxBody {
			return nil, tooLarge
		}
		body, err := io.ReadAll(io.LimitReader(c.R.Body, c.Route.MaxBody+1))
		if err != nil {
			return nil, sandbox.Errorf(sandbox.CodeInvalid, "the request body ended early")
		}
		if int64(len(body)) > c.Route.MaxBody {
			return nil, tooLarge
		}
		c.body = body
	}
	c.R.Body = io.NopCloser(bytes.NewReader(c.body))
	return c.body, nil
}

// Decode checks the body against the schema of what into points at, and fills that in.
func (c *Call) Decode(into any) error {
	body, err := c.Body()
	if err != nil {
		return err
	}
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	mediaType, _, _ := mime.ParseMediaType(c.R.Header.Get("Content-Type"))
	switch {
	case len(body) == 0 && c.Route.OptionalBody:
		body = []byte("{}")
	case mediaType != "application/json" && !strings.HasSuffix(mediaType, "+json"):
		return WithStatus(http.StatusUnsupportedMediaType,
			sandbox.Errorf(sandbox.CodeInvalid, `send a JSON body with "Content-Type: application/json"`))
	case !utf8.Valid(body):
		return sandbox.Errorf(sandbox.CodeInvalid, "the request body is not UTF-8")
	}
	var document any
	if err := json.Unmarshal(body, &document); err != nil {
		return sandbox.Errorf(sandbox.CodeInvalid, "the request body is not JSON: %v", err)
	}
	if field, problem := c.router.schemas.check(reflect.TypeOf(into).Elem(), document); problem != "" {
		return mismatch(field, problem)
	}
	err = json.Unmarshal(body, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return mismatch(wrong.Field, "does not fit the type "+wrong.Type.Kind().String())
	}
	if _, ok := errors.AsType[base64.CorruptInputError](err); ok {
		return sandbox.Invalid("data_base64", "must be padded standard base64")
	}
	if err != nil && sandbox.CodeOf(err) == sandbox.CodeInternal {
		return mismatch("", err.Error())
	}
	return err
}

func mismatch(field, problem string) error {
	if field == "" {
		field = "body"
	}
	// A path holds the caller's keys, which may be of any length.
	field = strings.ToValidUTF8(field[:min(len(field), 256)], "")
	return WithStatus(http.StatusUnprocessableEntity, sandbox.Invalid(field, "%s", problem))
}
