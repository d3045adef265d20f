package build

import (
	"cmp"
	"context"
	_ "crypto/sha512" // for --checksum
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"

	"sandbar/internal/build/fstree"
	"sandbar/internal/egress"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

const maxRedirects = 10

// dialAsStep connects only to where the build's own steps could.
func (j *job) dialAsStep(ctx context.Context, network, address string) (net.Conn, error) {
	rules := egress.Rules{Org: j.Org, Policy: cmp.Or(j.Recipe.Network, &sandbox.NetworkPolicy{Default: sandbox.NetworkAllow})}
	if j.Org != sandbox.BuiltinOrg {
		org, err := store.Orgs.Get(ctx, j.Table, store.OrgKey(j.Org), j.Org)
		if err != nil {
			// What a dial returns is shown to the user.
			return nil, errors.New("the organization's egress cap cannot be read; build again")
		}
		rules.Cap = org.EgressCap
	}
	return j.DialUnder(ctx, rules, network, address)
}

// fetch downloads what ADD names. It does so in every build, since the step is cached by its content.
func (j *job) fetch(ctx context.Context, address, checksum string) ([]fstree.Entry, error) {
	wanted, err := digest.Parse(cmp.Or(checksum, digest.FromString("").String()))
	if err != nil {
		return nil, failf("--checksum=%.200s is not a digest, such as sha256: and 64 hexadecimal digits", checksum)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, failf("the URL is not valid: %.200v", withoutURL(err))
	}
	request.Header.Set("User-Agent", "sandbar")
	if login := j.downloadLogin(request.URL.Hostname()); login != "" {
		request.Header.Set("Authorization", login)
	}
	// With no compression, a file that a server labels as gzipped stays so.
	client := http.Client{CheckRedirect: checkRedirect, Transport: &http.Transport{
		DialContext: j.dialAsStep, DisableCompression: true, DisableKeepAlives: true, MaxResponseHeaderBytes: 1 << 20,
		TLSHandshakeTimeout: 30 * time.Second, ResponseHeaderTimeout: 2 * time.Minute,
	}}
	response, err := client.Do(request)
	if err != nil {
		return nil, failf("cannot download it: %.500s", j.log.secrets.hide(withoutURL(err).Error()))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, failf("%.200s answered %d %s", j.log.secrets.hide(response.Request.URL.Host), response.StatusCode, http.StatusText(response.StatusCode))
	}
	modified, err := http.ParseTime(response.Header.Get("Last-Modified"))
	if err != nil {
		modified = time.Unix(0, 0)
	}
	digester := wanted.Algorithm().Digester()
	file, err := j.spool.ReadFile(io.TeeReader(response.Body, digester.Hash()), 0o600, modified)
	switch _, ours := errors.AsType[*fs.PathError](err); {
	case ours || onlyForUser(err):
		return nil, err
	case err != nil:
		return nil, failf("the download was cut short")
	case checksum != "" && digester.Digest() != wanted:
		return nil, failf("its checksum is %s, not %s", digester.Digest(), wanted)
	}
	name := path.Base(path.Join("/", request.URL.Path))
	if name == "/" {
		name = "__unnamed__" // as in Docker
	}
	return []fstree.Entry{{Name: name, Node: file}}, nil
}

// downloadLogin returns the Authorization header that BuildKit would send to a host, if any.
func (j *job) downloadLogin(host string) string {
	if token := strings.TrimSpace(string(j.Recipe.Secrets["HTTP_AUTH_TOKEN_"+host])); token != "" {
		return "Bearer " + token
	}
	return strings.TrimSpace(string(j.Recipe.Secrets["HTTP_AUTH_HEADER_"+host]))
}

// checkRedirect keeps a login for the server that ADD names. Left to itself, Go would
// also send it to that host's subdomains, to its other ports, and from HTTPS to plain HTTP.
func checkRedirect(next *http.Request, earlier []*http.Request) error {
	if len(earlier) > maxRedirects {
		return fmt.Errorf("it redirects more than %d times", maxRedirects)
	}
	named, to := earlier[0].URL, next.URL
	upgraded := to.Scheme == "https" && named.Port() == ""
	if !strings.EqualFold(to.Host, named.Host) || to.Scheme != named.Scheme && !upgraded {
		next.Header.Del("Authorization")
	}
	return nil
}

// withoutURL leaves out the address, which may hold a token that came from a variable.
func withoutURL(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}
