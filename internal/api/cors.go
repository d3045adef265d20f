package api

import (
	"net/http"
	"regexp"

	"sandbar/internal/telemetry"
)

var transferPath = regexp.MustCompile(`^/v1/sandboxes/[^/]+/files/(content|archive)$`)

// allowPages lets a page, such as the console, transfer files through the data
// plane, and says whether r was a preflight, which it answers. Any origin will
// do: the key is in the request, never in a cookie.
func allowPages(w http.ResponseWriter, r *http.Request) (answered bool) {
	if !transferPath.MatchString(r.URL.Path) {
		return false
	}
	header := w.Header()
	header.Set("Access-Control-Allow-Origin", "*")
	header.Set("Access-Control-Expose-Headers", "*")
	if r.Method != http.MethodOptions {
		return false
	}
	telemetry.NoteRoute(r.Context(), "(preflight)", "")
	header.Set("Access-Control-Allow-Methods", "GET, HEAD, PUT")
	header.Set("Access-Control-Allow-Headers", "*, Authorization")
	header.Set("Access-Control-Max-Age", "7200")
	w.WriteHeader(http.StatusNoContent)
	return true
}
