package hostsetup

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// MountDevices is Volume.Mount on one device or several, which it stripes (RAID 0).
// It takes several only if all are blank, or all are from an earlier call.
func MountDevices(ctx context.Context, devices []string, volume Volume) (err error) {
	if len(devices) == 1 {
		volume.Device = devices[0]
	} else if volume.Device, err = stripe(ctx, devices, volume.New); err != nil {
		return fmt.Errorf("stripe %s: %w", strings.Join(devices, ", "), err)
	}
	return volume.Mount(ctx)
}

func stripe(ctx context.Context, devices []string, isNew bool) (array string, err error) {
	var blank []string
	for _, device := range devices {
		tags, err := signatures(ctx, device)
		if err != nil {
			return "", err
		}
		if len(tags) == 0 {
			blank = append(blank, device)
		} else if !slices.Contains(tags, "TYPE=linux_raid_member") || !slices.Contains(tags, "LABEL=any:"+volumeLabel) {
			return "", fmt.Errorf("will not take %s (%s): %w", device, strings.Join(tags, " "), ErrHoldsData)
		}
	}
	// With "any" the array is known again after the machine's name has changed.
	command := []string{"--create", "--level=0", "--raid-devices=" + strconv.Itoa(len(devices)), "--name=" + volumeLabel, "--homehost=any"}
	switch len(blank) {
	case 0:
		// udev may have assembled it.
		if array, err = arrayOf(devices[0]); array != "" || err != nil {
			return array, err
		}
		command = []string{"--assemble"}
	case len(devices):
		for _, device := range devices {
			if err := checkBlank(device); err != nil && !isNew {
				return "", fmt.Errorf("%s: %w", device, err)
			}
		}
	default:
		return "", fmt.Errorf("%s is blank, but others belong to an array: %w", blank[0], ErrHoldsData)
	}
	if _, err := run(ctx, "mdadm", slices.Concat(command, []string{"/dev/md/" + volumeLabel}, devices)...); err != nil {
		return "", err
	}
	return arrayOf(devices[0])
}

// arrayOf returns the array that a device is active in, or "".
func arrayOf(device string) (string, error) {
	node, err := filepath.EvalSymlinks(device)
	if err != nil {
		return "", err
	}
	holders, err := os.ReadDir(filepath.Join("/sys/class/block", filepath.Base(node), "holders"))
	if err != nil || len(holders) == 0 {
		return "", err
	}
	return "/dev/" + holders[0].Name(), nil
}
