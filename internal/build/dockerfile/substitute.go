package dockerfile

import (
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/moby/buildkit/frontend/dockerfile/shell"
)

// maxSubstitutedBytes bounds a word once its variables are replaced.
const maxSubstitutedBytes = 1 << 20

// replaceAll finds the start of ${NAME//from/to}, with every name that the lexer takes.
var replaceAll = regexp.MustCompile(`\$\{([\pL\p{Nd}_]*|[@*#?$!-])//`)

// Substitute replaces the variables in word, and refuses before the result could grow too large.
func Substitute(lexer *shell.Lex, word string, variables map[string]string) (string, error) {
	source := &meteredVariables{values: variables, multiplies: map[string]bool{}, most: len(word)}
	for _, match := range replaceAll.FindAllStringSubmatch(word, -1) {
		source.multiplies[match[1]] = true
	}
	expanded, _, err := lexer.ProcessWord(word, source)
	if source.most > maxSubstitutedBytes {
		return "", fmt.Errorf("its variables could come to more than %d bytes", maxSubstitutedBytes)
	}
	return expanded, err
}

type meteredVariables struct {
	values     map[string]string
	multiplies map[string]bool
	// most is the size that the word can have reached.
	most int
}

func (m *meteredVariables) Keys() []string { return slices.Sorted(maps.Keys(m.values)) }

func (m *meteredVariables) Get(name string) (string, bool) {
	value, ok := m.values[name]
	if m.multiplies[name] && m.most <= maxSubstitutedBytes {
		// The lexer has worked out the replacement by now, and may put it at every byte.
		m.most *= len(value) + 1
	}
	if m.most += len(value); m.most > maxSubstitutedBytes {
		return "", false
	}
	return value, ok
}
