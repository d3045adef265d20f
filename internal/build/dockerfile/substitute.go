package dockerfile

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/shell"
)

const (
	// maxSubstitutedBytes bounds a word once its variables are replaced.
	maxSubstitutedBytes = 1 << 20
	// maxBraces bounds the ${...} in a word, and so their nesting.
	maxBraces = 1000
	// maxMatchSteps bounds the matching of a word's patterns, each of which may take
	// its length times its value's.
	maxMatchSteps = 16 << 20
)

// patterned finds the start of ${NAME#pattern} and its kin, with every name that the lexer takes.
var patterned = regexp.MustCompile(`\$\{([\pL\p{Nd}_]*|[@*#?$!-])(//|[/#%])`)

// Substitute replaces the variables in word, and refuses before the result could grow too large.
func Substitute(lexer *shell.Lex, word string, variables map[string]string) (string, error) {
	if strings.Count(word, "${") > maxBraces {
		return "", fmt.Errorf("it has more than %d ${...}", maxBraces)
	}
	source := &meteredVariables{values: variables, multiplies: map[string]bool{}, most: len(word)}
	for _, match := range patterned.FindAllStringSubmatch(word, -1) {
		source.multiplies[match[1]] = source.multiplies[match[1]] || match[2] == "//"
	}
	expanded, _, err := lexer.ProcessWord(word, source)
	if source.most > maxSubstitutedBytes {
		return "", fmt.Errorf("its variables could come to more than %d bytes", maxSubstitutedBytes)
	}
	if source.steps > maxMatchSteps {
		return "", errors.New("its patterns, and the values that they match, are too long")
	}
	return expanded, err
}

type meteredVariables struct {
	values map[string]string
	// multiplies has the names that meet a pattern, and says which have every match replaced.
	multiplies map[string]bool
	steps      int
	// most is the size that the word can have reached.
	most int
}

func (m *meteredVariables) Keys() []string { return slices.Sorted(maps.Keys(m.values)) }

func (m *meteredVariables) Get(name string) (string, bool) {
	value, ok := m.values[name]
	multiplies, matched := m.multiplies[name]
	if matched {
		m.steps += m.most * len(value)
	}
	if multiplies && m.most <= maxSubstitutedBytes {
		// The lexer has worked out the replacement by now, and may put it at every byte.
		m.most *= len(value) + 1
	}
	if m.most += len(value); m.most > maxSubstitutedBytes || m.steps > maxMatchSteps {
		return "", false
	}
	return value, ok
}
