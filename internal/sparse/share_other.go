//go:build !linux

package sparse

import "os"

func share(_, _ *os.File, ranges []Range) []Range { return ranges }
