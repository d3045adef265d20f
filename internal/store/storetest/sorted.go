package storetest

import "slices"

// Sorted is a map that can list its keys in order. It sorts only what was added since the
// last listing, so that a test can page through millions. Its zero value is empty.
type Sorted[V any] struct {
	values map[string]V
	// keys are in order, but lack added and still have removed.
	keys, added []string
	removed     []string
}

// Get returns the value at key, and whether there is one.
func (s *Sorted[V]) Get(key string) (V, bool) {
	value, found := s.values[key]
	return value, found
}

// Set adds or replaces a value.
func (s *Sorted[V]) Set(key string, value V) {
	if s.values == nil {
		s.values = map[string]V{}
	}
	if _, found := s.values[key]; !found {
		s.added = append(s.added, key)
	}
	s.values[key] = value
}

// Delete removes the value at key, if there is one.
func (s *Sorted[V]) Delete(key string) {
	if _, found := s.values[key]; found {
		delete(s.values, key)
		s.removed = append(s.removed, key)
	}
}

// Keys returns the keys in order. The slice is good until the next change.
func (s *Sorted[V]) Keys() []string {
	if len(s.added)+len(s.removed) == 0 {
		return s.keys
	}
	changed := slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.added, s.removed))))
	merged, rest := make([]string, 0, len(s.values)), s.keys
	for _, key := range changed {
		at, listed := slices.BinarySearch(rest, key)
		if merged, rest = append(merged, rest[:at]...), rest[at:]; listed {
			rest = rest[1:]
		}
		if _, found := s.values[key]; found {
			merged = append(merged, key)
		}
	}
	merged = append(merged, rest...)
	s.keys, s.added, s.removed = merged, nil, nil
	return s.keys
}

// KeysAfter returns those of Keys that sort after key.
func (s *Sorted[V]) KeysAfter(key string) []string {
	keys := s.Keys()
	at, _ := slices.BinarySearch(keys, key+"\x00")
	return keys[at:]
}
