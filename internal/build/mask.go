package build

import (
	"bytes"
	"slices"
)

const (
	masked = "****"
	// minMaskedLine spares the log from losing every brace because a secret is JSON.
	minMaskedLine = 4
)

// mask is the text that a log must not show: each line of the build's secrets, the longest first.
type mask [][]byte

func newMask(secrets map[string][]byte) (m mask) {
	for _, secret := range secrets {
		secret = bytes.TrimSpace(secret)
		for line := range bytes.FieldsFuncSeq(secret, func(r rune) bool { return r == '\n' || r == '\r' }) {
			if line = bytes.TrimSpace(line); len(line) >= minMaskedLine || len(line) == len(secret) {
				m = append(m, line)
			}
		}
	}
	slices.SortFunc(m, func(a, b []byte) int { return len(b) - len(a) })
	return m
}

// apply masks text. Unless that is the last, it holds back the end that could be a secret's beginning.
func (m mask) apply(text []byte, last bool) (safe, held []byte) {
	if len(m) == 0 {
		return text, nil
	}
	// Nothing that begins before this can go on in later text.
	settled := len(text)
	if !last {
		settled = max(bytes.LastIndexAny(text, "\r\n")+1, len(text)-len(m[0])+1)
	}
	hidden := make([]bool, len(text))
	for _, secret := range m {
		for at := 0; ; at += len(secret) {
			found := bytes.Index(text[at:], secret)
			if at += found; found < 0 || at >= settled {
				break
			}
			for i := range secret {
				hidden[at+i] = true
			}
		}
	}
	at := 0
	for ; at < settled || at < len(text) && hidden[at]; at++ {
		if !hidden[at] {
			safe = append(safe, text[at])
		} else if at == 0 || !hidden[at-1] {
			safe = append(safe, masked...)
		}
	}
	return safe, text[at:]
}

// hide masks a whole message, such as one that quotes a server that was sent a secret.
func (m mask) hide(message string) string {
	safe, _ := m.apply([]byte(message), true)
	return string(safe)
}
