package sandbox

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Ports that E2B's SDKs give a meaning.
const (
	// EnvdPort is served by hostd, whatever listens on it in the guest.
	EnvdPort        = 49983
	InterpreterPort = 49999
)

// E2B holds what a sandbox that was made through E2B's API has beyond others.
type E2B struct {
	// Insecure lets anybody who knows the id run commands.
	Insecure bool `json:"insecure,omitempty"`
	// PublicTraffic makes public every port that Ingress does not list.
	PublicTraffic bool `json:"public_traffic,omitempty"`
	// HostMask replaces the Host of requests to its ports.
	HostMask string `json:"host_mask,omitempty"`
	// HTTPSPorts speak TLS in the guest.
	HTTPSPorts []int `json:"https_ports,omitempty"`
}

// Check refuses settings that are malformed.
func (e *E2B) Check() error {
	if len(e.HTTPSPorts) > MaxExposures {
		return Invalid("network.httpsPorts", "has %d ports; the limit is %d", len(e.HTTPSPorts), MaxExposures)
	}
	for _, port := range e.HTTPSPorts {
		if port == EnvdPort {
			return Invalid("network.httpsPorts", "cannot hold %d, which is envd's port", EnvdPort)
		}
		if err := CheckPort("network.httpsPorts", port); err != nil {
			return err
		}
	}
	host := e.MaskedHost(1)
	if parsed, err := url.Parse("//" + host); err != nil || parsed.Host != host || len(host) > MaxNameBytes {
		return Invalid("network.maskRequestHost", "must be a host name with an optional port, in which ${PORT} stands for the sandbox's port")
	}
	return nil
}

// MaskedHost is the Host that the server on port is to see, or "". e may be nil.
func (e *E2B) MaskedHost(port int) string {
	if e == nil {
		return ""
	}
	return strings.ReplaceAll(e.HostMask, "${PORT}", strconv.Itoa(port))
}

// SpeaksTLS says whether the server on port does. e may be nil.
func (e *E2B) SpeaksTLS(port int) bool { return e != nil && slices.Contains(e.HTTPSPorts, port) }

// PublicByDefault says whether a port that Ingress does not list is public.
func (s *Sandbox) PublicByDefault() bool { return s.E2B != nil && s.E2B.PublicTraffic }

// Secure says whether commands and files need AccessToken.
func (s *Sandbox) Secure() bool { return s.E2B == nil || !s.E2B.Insecure }

// Token is a credential for one sandbox. It begins with the id of the API key
// that it was given to, and is valid only while that is. The empty one matches nothing.
type Token string

const keyIDLength = len("key_") + 24

// KeyOfToken returns the id of the API key that a Token claims to belong to.
func KeyOfToken(given string) string { return given[:min(len(given), keyIDLength)] }

// Matches compares in constant time.
func (t Token) Matches(given string) bool {
	return t != "" && subtle.ConstantTimeCompare([]byte(t), []byte(given)) == 1
}

// AccessToken admits its holder to the sandbox's commands and files.
func (s *Sandbox) AccessToken(keyID string) Token { return s.token("access", keyID) }

// TrafficToken admits its holder to the sandbox's private ports.
func (s *Sandbox) TrafficToken(keyID string) Token { return s.token("traffic", keyID) }

func (s *Sandbox) token(purpose, keyID string) Token {
	if s.TokenSeed == "" || len(keyID) != keyIDLength {
		return ""
	}
	mac := hmac.New(sha256.New, []byte(s.TokenSeed))
	mac.Write([]byte(purpose + keyID))
	return Token(keyID + hex.EncodeToString(mac.Sum(nil)))
}

// TemplateName is Template without its tag or digest.
func (s *Sandbox) TemplateName() string {
	name, _, _ := strings.Cut(strings.ReplaceAll(s.Template, "@", ":"), ":")
	return name
}
