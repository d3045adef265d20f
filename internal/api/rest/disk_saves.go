package rest

import (
	"time"

	"sandbar/client/wire"
	"sandbar/internal/sandbox"
)

// DiskSaveInterval reads a value for sandbox.DiskSaves.Interval. An empty one is the deployment's.
func DiskSaveInterval(field, text string) (time.Duration, error) {
	switch text {
	case "", wire.DiskSavesDefault:
		return 0, nil
	case wire.DiskSavesOff:
		return sandbox.NoDiskSaves, nil
	}
	interval, err := Duration(field, text)
	if err != nil || interval < sandbox.MinDiskSaveInterval || interval > sandbox.MaxDiskSaveInterval {
		return 0, sandbox.Invalid(field, `must be "off", "default", or from %s to %s with one unit, such as "30s" or "5m"`,
			wire.Duration(sandbox.MinDiskSaveInterval), wire.Duration(sandbox.MaxDiskSaveInterval))
	}
	return interval, nil
}

// RestartsOnHostLoss reads a value for sandbox.DiskSaves.Restart. An empty one is false.
func RestartsOnHostLoss(field, text string) (bool, error) {
	if text != "" && text != wire.OnHostLossFail && text != wire.OnHostLossRestart {
		return false, sandbox.Invalid(field, "must be %q or %q", wire.OnHostLossFail, wire.OnHostLossRestart)
	}
	return text == wire.OnHostLossRestart, nil
}
