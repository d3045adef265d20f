package rest

import (
	"net/url"
	"strings"
)

// segment is part of a route's path. http.ServeMux will not do: its wildcards
// must fill a segment, and it redirects.
type segment struct {
	// name is empty for a literal.
	name string
	// literal is the whole segment, or what follows the wildcard.
	literal string
	rest    bool
}

func parsePattern(path string) []segment {
	var segments []segment
	for part := range strings.SplitSeq(path, "/") {
		name, suffix, wild := strings.Cut(strings.TrimPrefix(part, "{"), "}")
		if !wild {
			segments = append(segments, segment{literal: part})
			continue
		}
		name, rest := strings.CutSuffix(name, "...")
		segments = append(segments, segment{name, suffix, rest})
	}
	return segments
}

// match takes the segments of an escaped path, and returns the wildcards' values.
func (r *Route) match(parts []string) (map[string]string, bool) {
	var values map[string]string
	for i, want := range r.segments {
		var value string
		switch {
		case want.rest:
			value, parts = strings.Join(parts[i:], "/"), parts[:i]
		case i >= len(parts):
			return nil, false
		default:
			value = parts[i]
		}
		value, err := url.PathUnescape(value)
		value, suffixed := strings.CutSuffix(value, want.literal)
		if err != nil || !suffixed || !want.rest && (value == "") != (want.name == "") {
			return nil, false
		}
		if want.name != "" {
			if values == nil {
				values = map[string]string{}
			}
			values[want.name] = value
		}
	}
	return values, len(parts) <= len(r.segments)
}

// precision ranks routes that match one path: "{id}:verb" comes before "{id}".
func (r *Route) precision() int {
	total := 0
	for _, each := range r.segments {
		total += len(each.literal)
	}
	return total
}
