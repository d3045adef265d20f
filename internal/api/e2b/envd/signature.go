package envd

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"

	"sandbar/internal/dataplane"
	"sandbar/internal/sandbox"
)

var errBadSignature = sandbox.Errorf(sandbox.CodeUnauthorized, "the request has neither a valid signature nor the sandbox's access token")

// signedBy says whether r's URL was signed with a sandbox's access token.
func signedBy(r *http.Request, record *sandbox.Sandbox) bool {
	query, operation := r.URL.Query(), "read"
	if r.Method == http.MethodPost {
		operation = "write"
	}
	parts := []string{query.Get("path"), operation, query.Get("username"), string(record.AccessToken())}
	if query.Has("signature_expiration") {
		parts = append(parts, query.Get("signature_expiration"))
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, ":")))
	// With a colon in the user, a signature could be made to fit another path.
	return record.AccessToken() != "" && !strings.Contains(query.Get("username"), ":") &&
		sandbox.Token("v1_"+base64.RawStdEncoding.EncodeToString(sum[:])).Matches(query.Get("signature"))
}

// admitSigned accepts a signature in place of the access token.
func admitSigned(r *http.Request, record *sandbox.Sandbox) error {
	if dataplane.CheckAccessToken(r, record) == nil {
		return nil
	}
	if !signedBy(r, record) {
		return errBadSignature
	}
	if query := r.URL.Query(); query.Has("signature_expiration") {
		if expiry, err := strconv.ParseInt(query.Get("signature_expiration"), 10, 64); err != nil || expiry < time.Now().Unix() {
			return sandbox.Errorf(sandbox.CodeUnauthorized, "signature is already expired")
		}
	}
	return nil
}

// findSigner also names the sandbox in r, so that its host need not search again.
func (s server) findSigner(r *http.Request) (string, error) {
	if r.URL.Query().Get("signature") == "" {
		return "", errBadSignature
	}
	id, err := s.data.FindSigner(r.Context(), func(record *sandbox.Sandbox) bool { return signedBy(r, record) })
	if err == nil && id == "" {
		return "", errBadSignature
	}
	r.Header.Set(dataplane.SandboxIDHeader, id)
	r.Header.Del(dataplane.SandboxPortHeader)
	return id, err
}
