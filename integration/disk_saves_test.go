//go:build !parts || stacks

package integration

import "testing"

func TestGitAndSQLiteOutliveTheirHost(t *testing.T) {
	loseHostsUnderWrites(t, stackThatLosesHosts(t, ""), 1)
}
