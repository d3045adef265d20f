package sandbox

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// Limits on one sandbox. MaxLine and MaxPeriodicKept keep every change within the 100
// items of a DynamoDB transaction. A fork's copies take several; see Copies.
const (
	MaxLine         = 16
	MaxForks        = 100
	MaxPeriodicKept = 16
	MaxNameBytes    = 256

	MaxVCPU      = 32
	MinMemoryMiB = 512
	// MaxMemoryMiB is the highest that a deployment may set its own ceiling. A snapshot
	// of that much memory and a full disk must fit in one manifest.
	MaxMemoryMiB = 256 << 10
	MaxDiskMiB   = 128 << 10
)

// Or returns s with its zero fields taken from fallback.
func (s Shape) Or(fallback Shape) Shape {
	return Shape{cmp.Or(s.VCPU, fallback.VCPU), cmp.Or(s.MemoryMiB, fallback.MemoryMiB), cmp.Or(s.DiskMiB, fallback.DiskMiB)}
}

// Describe puts the shape in words.
func (s Shape) Describe() string {
	return fmt.Sprintf("%d vCPU, %d MiB of memory and %d MiB of disk", s.VCPU, s.MemoryMiB, s.DiskMiB)
}

// CheckWithin refuses a shape that is out of range, given a deployment's ceiling on memory.
// Fill in defaults first.
func (s Shape) CheckWithin(maxMemoryMiB int) error {
	switch {
	case s.VCPU < 1 || s.VCPU > MaxVCPU:
		return Invalid("resources.vcpu", "must be from 1 to %d", MaxVCPU)
	case s.MemoryMiB < MinMemoryMiB || s.MemoryMiB > maxMemoryMiB:
		return Invalid("resources.memory_mib", "must be from %d to %d", MinMemoryMiB, maxMemoryMiB)
	case s.DiskMiB < 1 || s.DiskMiB > MaxDiskMiB:
		return Invalid("resources.disk_mib", "must be from 1 to %d", MaxDiskMiB)
	}
	return nil
}

// CheckName refuses a name or label that is too long or holds a NUL.
func CheckName(field, name string) error {
	if len(name) > MaxNameBytes || strings.ContainsRune(name, 0) {
		return Invalid(field, "must be at most %d bytes, with no NUL", MaxNameBytes)
	}
	return nil
}

// CheckEnv refuses environment variables that are too many, too large or malformed.
func CheckEnv(field string, env map[string]string) error {
	for key := range env {
		if strings.Contains(key, "=") {
			return Invalid(field, "a key must not hold %q", "=")
		}
	}
	return mapLimits{entries: 256, value: 8 << 10, total: 64 << 10}.check(field, env)
}

// Check refuses metadata that is too large or holds other than strings, integers and booleans.
func (m Metadata) Check() error {
	for key, raw := range m {
		value := string(raw)
		if _, err := strconv.ParseInt(value, 10, 64); err != nil && value != "true" && value != "false" && !strings.HasPrefix(value, `"`) {
			return Invalid("metadata", "the value of %.128q must be a string, a 64-bit integer or a boolean", key)
		}
	}
	return mapLimits{entries: 64, value: MaxMetadataValueBytes, total: 16 << 10}.check("metadata", m.Strings())
}

// MaxMetadataValueBytes bounds one value of Metadata, as text.
const MaxMetadataValueBytes = 1 << 10

// TextMetadata is metadata whose values are all strings.
func TextMetadata(texts map[string]string) Metadata {
	metadata := make(Metadata, len(texts))
	for key, text := range texts {
		metadata[key], _ = json.Marshal(text) // strings cannot fail to encode
	}
	return metadata
}

// Strings returns the metadata with every value as text.
func (m Metadata) Strings() map[string]string {
	texts := make(map[string]string, len(m))
	for key, raw := range m {
		var text string
		if json.Unmarshal(raw, &text) != nil {
			text = string(raw)
		}
		texts[key] = text
	}
	return texts
}

const maxKeyBytes = 128

type mapLimits struct{ entries, value, total int }

func (l mapLimits) check(field string, entries map[string]string) error {
	if len(entries) > l.entries {
		return Invalid(field, "has %d entries; the limit is %d", len(entries), l.entries)
	}
	total := 0
	for key, value := range entries {
		switch {
		case key == "" || len(key) > maxKeyBytes:
			return Invalid(field, "a key must be 1 to %d bytes", maxKeyBytes)
		case len(value) > l.value:
			return Invalid(field, "the value of %q is %d bytes; the limit is %d", key, len(value), l.value)
		case strings.ContainsRune(key, 0) || strings.ContainsRune(value, 0):
			return Invalid(field, "%q holds a NUL", key)
		}
		total += len(key) + len(value)
	}
	if total > l.total {
		return Invalid(field, "is %d bytes in all; the limit is %d", total, l.total)
	}
	return nil
}
