package hostboot

import (
	_ "embed" // for the script
	"strings"
)

//go:embed boot.sh
var bootScript string

// UserData returns the script that makes a Debian instance a host of whatever
// release the SSM parameter holds. It does not change from release to release.
func UserData(region, parameter string) string {
	quoted := strings.NewReplacer("'", `'\''`).Replace
	return strings.NewReplacer("@REGION@", quoted(region), "@PARAMETER@", quoted(parameter)).Replace(bootScript)
}
