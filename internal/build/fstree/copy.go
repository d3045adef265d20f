package fstree

import (
	"bytes"
	"context"
	"io"
	"path"
	"strings"
	"time"
)

const (
	// maxLinksFollowed is Linux's own limit.
	maxLinksFollowed = 40
	// maxGlobNames bounds a search, which links to directories can multiply at each level.
	maxGlobNames = 5_000_000
)

// Entry is a node and the name that it is copied under.
type Entry struct {
	Name string
	Node *Node
	// Owned keeps the owners in the copy. Otherwise they are root.
	Owned bool
	// Unpacked marks an archive's content, to which neither Exclude nor TarOptions.Chmod applies.
	Unpacked bool
	// path is where Glob found it.
	path string
}

// NewFile returns a file with the mode 0644.
func NewFile(content []byte) *Node {
	return &Node{
		mode: 0o644, modified: time.Now(), size: int64(len(content)),
		open: func() (io.Reader, error) { return bytes.NewReader(content), nil },
	}
}

// Glob returns what a path or pattern matches, with links followed inside the
// tree. If deep is set, "**" matches any number of directories.
func (n *Node) Glob(ctx context.Context, pattern string, deep bool) ([]Entry, error) {
	return n.glob(ctx, pattern, deep, maxGlobNames)
}

func (n *Node) glob(ctx context.Context, pattern string, deep bool, limit int) (found []Entry, _ error) {
	if _, err := path.Match(pattern, ""); err != nil {
		return nil, refuse("%.200q is not a valid pattern", pattern)
	}
	looked := 0
	var walk func(at string, rest []string)
	walk = func(at string, rest []string) {
		if looked++; looked > limit || ctx.Err() != nil {
			return
		}
		node := n.follow(at)
		switch {
		case node == nil:
		case len(rest) == 0 || rest[0] == "":
			found = append(found, Entry{Name: path.Base(at), Node: node, path: at})
		case node.children[rest[0]] != nil:
			walk(path.Join(at, rest[0]), rest[1:])
		case deep && rest[0] == "**":
			looked += len(node.children)
			walk(at, rest[1:])
			for name, child := range node.sorted() {
				if child.IsDir() && len(rest) > 1 {
					walk(path.Join(at, name), rest)
				}
			}
		default:
			looked += len(node.children)
			for name := range node.sorted() {
				if matched, _ := path.Match(rest[0], name); matched {
					walk(path.Join(at, name), rest[1:])
				}
			}
		}
	}
	walk("/", strings.Split(path.Join("/", pattern)[1:], "/"))
	if looked > limit {
		return nil, refuse("the pattern %.200q looks at more than %d names", pattern, limit)
	}
	return found, context.Cause(ctx)
}

// Spend takes from l what a copy of node holds, with every hard link counted as a file.
func (l *Limits) Spend(node *Node) error {
	l.Entries--
	if l.Bytes -= node.size; l.Bytes < 0 || l.Entries < 0 {
		return refuse("the build copies more than %d bytes or %d entries", DefaultLimits.Bytes, DefaultLimits.Entries)
	}
	for _, child := range node.children {
		if err := l.Spend(child); err != nil {
			return err
		}
	}
	return nil
}

// follow resolves a clean, absolute name with n as the root, or returns nil.
func (n *Node) follow(name string) *Node {
	for range maxLinksFollowed {
		node, at, rest := n, "/", name[1:]
		for rest != "" && node.target == "" {
			var next string
			next, rest, _ = strings.Cut(rest, "/")
			if node, at = node.children[next], path.Join(at, next); node == nil {
				return nil
			}
		}
		switch {
		case node.target == "":
			return node
		case path.IsAbs(node.target):
			name = path.Join(node.target, rest)
		default:
			name = path.Join(path.Dir(at), node.target, rest)
		}
	}
	return nil
}
