//go:build linux

package embedded

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"sandbar/internal/snapshot"
)

// UploadPath begins the path of every URL that the bucket signs.
const UploadPath = "/_uploads/"

const (
	// maxUploadBytes is S3's limit on one PUT.
	maxUploadBytes = 5 << 30
	// One organization's uploads may take this share of the space that would be free without them.
	uploadShare = 4
	// uploadSilence is how long an upload may send nothing.
	uploadSilence = time.Minute
)

func (b *bucket) PutURL(_ context.Context, name string, lifetime time.Duration) (string, error) {
	expires := strconv.FormatInt(time.Now().Add(lifetime).Unix(), 10)
	signed := url.URL{Path: UploadPath + name, RawQuery: url.Values{"expires": {expires}, "signature": {b.sign(name, expires)}}.Encode()}
	return b.apiURL + signed.String(), nil
}

func (b *bucket) sign(name, expires string) string {
	mac := hmac.New(sha256.New, b.signingKey)
	fmt.Fprintf(mac, "%q %q", name, expires)
	return hex.EncodeToString(mac.Sum(nil))
}

// Uploads returns the handler of the paths below UploadPath. One process serves them.
func (s *Store) Uploads() http.Handler {
	return &uploads{bucket: s.bucket, arriving: map[string]int64{}}
}

type uploads struct {
	bucket *bucket

	mu sync.Mutex
	// arriving counts the bytes of the uploads under way, by the folder that they go to.
	arriving map[string]int64
}

func (u *uploads) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name, query := strings.TrimPrefix(r.URL.Path, UploadPath), r.URL.Query()
	expires, _ := strconv.ParseInt(query.Get("expires"), 10, 64)
	switch {
	case r.Method != http.MethodPut:
		w.Header().Set("Allow", http.MethodPut)
		http.Error(w, "An upload must be a PUT.", http.StatusMethodNotAllowed)
	case !hmac.Equal([]byte(query.Get("signature")), []byte(u.bucket.sign(name, query.Get("expires")))):
		http.Error(w, "The URL's signature is wrong.", http.StatusForbidden)
	case time.Now().Unix() >= expires:
		http.Error(w, "The URL has expired. Ask for a new one.", http.StatusForbidden)
	case r.ContentLength < 0:
		http.Error(w, "An upload needs a Content-Length.", http.StatusLengthRequired)
	case r.ContentLength > maxUploadBytes:
		http.Error(w, "An upload may have up to 5 GiB.", http.StatusRequestEntityTooLarge)
	default:
		answerUpload(w, r, u.receive(r.Context(), name, impatientBody{r.Body, http.NewResponseController(w)}, r.ContentLength))
	}
}

func answerUpload(w http.ResponseWriter, r *http.Request, err error) {
	switch {
	case err == nil:
	case errors.Is(err, errOverShare):
		http.Error(w, "An organization's uploads of the last two days may take a quarter of the server's free disk space, "+
			"and this one would exceed that.", http.StatusInsufficientStorage)
	case errors.Is(err, syscall.ENOSPC):
		http.Error(w, "The server's disk is full.", http.StatusInsufficientStorage)
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, os.ErrDeadlineExceeded), r.Context().Err() != nil:
		http.Error(w, "The upload broke off.", http.StatusBadRequest)
	default:
		slog.ErrorContext(r.Context(), "cannot store an upload", "error", err)
		http.Error(w, "The upload could not be stored.", http.StatusInternalServerError)
	}
}

var errOverShare = errors.New("the organization's uploads would take more than their share")

func (u *uploads) receive(ctx context.Context, name string, body io.Reader, size int64) error {
	folder := path.Dir(name) + "/"
	taken := u.noteArriving(folder, size)
	defer u.noteArriving(folder, -size)
	stored, err := snapshot.List(ctx, u.bucket, folder)
	if err != nil {
		return err
	}
	room, err := u.bucket.freeBytes()
	if err != nil {
		return err
	}
	if room < tableReserve {
		return syscall.ENOSPC
	}
	for _, each := range stored {
		taken, room = taken+each.Size, room+each.Size
	}
	if taken > room/uploadShare {
		return errOverShare
	}
	return u.bucket.write(ctx, name, body, size, os.Rename)
}

func (u *uploads) noteArriving(folder string, more int64) (total int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.arriving[folder] += more; u.arriving[folder] == 0 {
		delete(u.arriving, folder)
	}
	return u.arriving[folder]
}

// impatientBody fails once its sender has been silent for uploadSilence.
type impatientBody struct {
	body       io.Reader
	connection *http.ResponseController
}

func (b impatientBody) Read(p []byte) (int, error) {
	_ = b.connection.SetReadDeadline(time.Now().Add(uploadSilence)) // Every real server supports it.
	return b.body.Read(p)
}
