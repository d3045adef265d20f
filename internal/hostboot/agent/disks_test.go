package agent_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sandbar/internal/hostboot/agent"
)

func TestFindDisks(t *testing.T) {
	const ebs, local = "Amazon Elastic Block Store              \n", "Amazon EC2 NVMe Instance Storage        \n"
	for want, disks := range map[string]map[string]string{
		"/dev/nvme0n1 /dev/nvme2n1": {"nvme0n1": local, "nvme2n1": local},
		"/dev/nvme3n1":              {"nvme0n1": local, "nvme3n1": ebs},
		"attach an EBS volume":      {"nvme0n1": "Some other disk\n"},
	} {
		sysBlock := t.TempDir()
		files := map[string]string{"nvme1n1/device/model": ebs, "nvme1n1/nvme1n1p1/partition": "1\n"} // the root
		for name, model := range disks {
			files[name+"/device/model"] = model
		}
		for name, content := range files {
			path := filepath.Join(sysBlock, name)
			if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(content), 0o600) != nil {
				t.Fatal("cannot write", path)
			}
		}
		found, err := agent.FindDisks(sysBlock)
		if strings.Join(found, " ") != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q gave %q, %v; want %s", disks, found, err, want)
		}
	}
}
