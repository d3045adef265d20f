// Package console serves the web console: static files that call the public API
// with their user's key. Only the API origin may serve it, because the hosts'
// origins carry what guests send.
package console

import (
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"fmt"
	"html"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzhttp"

	"sandbar/internal/telemetry"
)

// Root is the console's path.
const Root = "/console/"

var (
	//go:embed index.html
	page string
	//go:embed app xterm/*.mjs xterm/*.css xterm/LICENSE*
	assets embed.FS
)

// mediaTypes are spelled out because the mime package lets the machine override its own.
var mediaTypes = map[string]string{
	".js":  "text/javascript; charset=utf-8",
	".mjs": "text/javascript; charset=utf-8",
	".css": "text/css; charset=utf-8",
	".svg": "image/svg+xml",
	"":     "text/plain; charset=utf-8",
}

// assetRoot names the assets by their content, so browsers keep them and spare the Lambda.
var assetRoot = sync.OnceValue(func() string {
	sum := sha256.New()
	// Reading embedded files cannot fail.
	_ = fs.WalkDir(assets, ".", func(name string, _ fs.DirEntry, _ error) error {
		content, _ := assets.ReadFile(name)
		fmt.Fprintln(sum, name, len(content))
		sum.Write(content)
		return nil
	})
	return Root + hex.EncodeToString(sum.Sum(nil)[:8]) + "/"
})

// Console is the handler of the paths that it Owns.
type Console struct {
	http.Handler
	dataURL string
}

// New returns the console of a deployment whose data plane is at dataURL.
func New(dataURL string) *Console {
	c := &Console{dataURL: strings.TrimSuffix(dataURL, "/")}
	c.Handler = gzhttp.GzipHandler(http.HandlerFunc(c.serve))
	return c
}

// Owns says whether r is for the console.
func (*Console) Owns(r *http.Request) bool {
	return r.URL.Path == "/" || strings.HasPrefix(r.URL.Path+"/", Root)
}

func (c *Console) policy() string {
	return strings.Join([]string{
		"default-src 'none'",
		"script-src 'self'",
		// xterm.js writes style elements and attributes, and takes no nonce.
		"style-src 'self' 'unsafe-inline'",
		"img-src 'self'",
		"connect-src 'self' " + c.dataURL + " " + strings.Replace(c.dataURL, "http", "ws", 1),
		"base-uri 'none'",
		"form-action 'none'",
		"frame-ancestors 'none'",
		"require-trusted-types-for 'script'",
		"trusted-types 'none'",
	}, "; ")
}

func (c *Console) serve(w http.ResponseWriter, r *http.Request) {
	telemetry.NoteRoute(r.Context(), Root+"{path...}", "")
	header := w.Header()
	header.Set("Content-Security-Policy", c.policy())
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "The console takes only GET and HEAD.", http.StatusMethodNotAllowed)
	case !strings.HasPrefix(r.URL.Path, Root):
		http.Redirect(w, r, Root, http.StatusFound)
	case r.URL.Path == Root:
		header.Set("Content-Type", "text/html; charset=utf-8")
		_, _ = strings.NewReplacer("{{assets}}", assetRoot(), "{{data-url}}", html.EscapeString(c.dataURL)).WriteString(w, page)
	default:
		serveAsset(w, r)
	}
}

func serveAsset(w http.ResponseWriter, r *http.Request) {
	name := strings.TrimPrefix(r.URL.Path, assetRoot())
	content, err := assets.ReadFile(name)
	if err != nil {
		http.Error(w, "The console has no such file. Open "+Root+" again.", http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", mediaTypes[path.Ext(name)])
	w.Header().Set("Cache-Control", "public, max-age=31536000, immutable")
	_, _ = w.Write(content)
}
