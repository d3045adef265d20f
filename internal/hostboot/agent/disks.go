package agent

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
)

// FindDisks returns the devices for an instance's volume: the EBS volumes that
// have no partitions, which leaves out the root, or else all its local NVMe disks.
// sysBlock is where the kernel lists disks.
func FindDisks(sysBlock string) ([]string, error) {
	models, err := filepath.Glob(filepath.Join(sysBlock, "nvme*", "device", "model"))
	if err != nil {
		return nil, err
	}
	byModel := map[string][]string{}
	for _, path := range models {
		disk := filepath.Dir(filepath.Dir(path))
		partitions, globErr := filepath.Glob(filepath.Join(disk, "*", "partition"))
		text, readErr := os.ReadFile(path)
		if err := errors.Join(globErr, readErr); err != nil {
			return nil, err
		}
		if model := strings.TrimSpace(string(text)); len(partitions) == 0 {
			byModel[model] = append(byModel[model], "/dev/"+filepath.Base(disk))
		}
	}
	for _, model := range []string{"Amazon Elastic Block Store", "Amazon EC2 NVMe Instance Storage"} {
		if len(byModel[model]) > 0 {
			return byModel[model], nil
		}
	}
	return nil, errors.New("this instance has no disk for sandboxes: attach an EBS volume, or choose a type with local NVMe")
}
