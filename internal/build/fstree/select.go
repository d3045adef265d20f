package fstree

import (
	"context"
	"path"
	"strings"

	"github.com/moby/patternmatcher"
)

// emptied returns a directory like n, with nothing in it.
func (n *Node) emptied() *Node {
	dir := *n
	dir.children = map[string]*Node{}
	return &dir
}

// WithParents returns a tree of what Glob found in n, each with the directories that lead to it.
func (n *Node) WithParents(found []Entry) *Node {
	root := n.emptied()
	// Only these may be changed. The rest is n's own, and whole already.
	made := map[*Node]bool{root: true}
	for _, entry := range found {
		if entry.path == "/" {
			return n
		}
		dir, at := root, "/"
		names := strings.Split(entry.path[1:], "/")
		for _, name := range names[:len(names)-1] {
			if at = path.Join(at, name); !made[dir] {
				break
			}
			if dir.children[name] == nil {
				dir.children[name] = n.follow(at).emptied()
				made[dir.children[name]] = true
			}
			dir = dir.children[name]
		}
		if made[dir] {
			dir.children[entry.Name] = entry.Node
		}
	}
	return root
}

// Exclude leaves out what patterns match, as .dockerignore does. They are
// matched with a file's name, and with the paths below a directory.
func Exclude(ctx context.Context, entries []Entry, patterns []string) (kept []Entry, err error) {
	if len(patterns) == 0 {
		return entries, nil
	}
	matcher, err := patternmatcher.New(patterns)
	if err != nil {
		return nil, refuse("%.200q are not valid patterns", patterns)
	}
	for _, entry := range entries {
		if entry.Unpacked {
			kept = append(kept, entry)
			continue
		}
		name := entry.Name
		if entry.Node.IsDir() {
			name = "."
		}
		if entry.Node, err = entry.Node.without(ctx, name, matcher); err != nil {
			return nil, err
		}
		if entry.Node != nil {
			kept = append(kept, entry)
		}
	}
	return kept, nil
}

// without returns nil if nothing is left of the node.
func (n *Node) without(ctx context.Context, name string, matcher *patternmatcher.PatternMatcher) (*Node, error) {
	excluded, err := matcher.MatchesOrParentMatches(name)
	if err != nil {
		return nil, refuse("a pattern is not valid: %.200v", err)
	}
	if excluded = excluded && name != "."; n.IsDir() && (!excluded || matcher.Exclusions()) {
		whole := n
		n = n.emptied()
		for childName, child := range whole.children {
			if child, err = child.without(ctx, path.Join(name, childName), matcher); err != nil {
				return nil, err
			}
			if child != nil {
				n.children[childName], excluded = child, false
			}
		}
	}
	if excluded {
		n = nil
	}
	return n, context.Cause(ctx)
}
