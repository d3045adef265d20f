package hostsetup_test

import (
	"errors"
	"strings"
	"testing"

	"sandbar/internal/hostsetup"
	"sandbar/internal/settings"
)

func TestDriverWithoutFirecracker(t *testing.T) {
	for _, c := range []struct {
		vmm     string
		emulate bool
		refusal string // empty for QEMU
	}{
		{"auto", true, ""},
		{"qemu", true, ""},
		{"auto", false, "SANDBAR_ALLOW_EMULATION"},
		{"qemu", false, "SANDBAR_ALLOW_EMULATION"},
		{"firecracker", true, "sandbar doctor"},
		{"xen", true, `unknown VMM "xen"`},
	} {
		driver, err := hostsetup.Driver(settings.Host{VMM: c.vmm, AllowEmulation: c.emulate, FirecrackerDir: t.TempDir()})
		if c.refusal == "" && (err != nil || driver.Info().Name != "qemu") {
			t.Errorf("%+v: got %v, %v", c, driver, err)
		}
		if c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestDoctorSaysHowToGetFirecracker(t *testing.T) {
	report := hostsetup.Doctor(t.Context(), settings.Host{Dir: t.TempDir(), FirecrackerDir: t.TempDir()})
	var text strings.Builder
	must(t, report.Print(&text))
	if report.CanRun("firecracker") || !strings.Contains(text.String(), "SANDBAR_FIRECRACKER_DIR") {
		t.Errorf("with no Firecracker:\n%s", &text)
	}
}

func TestAdviceStopsNothing(t *testing.T) {
	report := hostsetup.Report{
		{NeededBy: []string{"firecracker"}, Problem: errors.New("missing")},
		{NeededBy: []string{"firecracker", "qemu"}},
		{Problem: errors.New("advice")},
	}
	for vmm, want := range map[string]bool{"firecracker": false, "qemu": true, "auto": true, "xen": false} {
		if got := report.CanRun(vmm); got != want {
			t.Errorf("CanRun(%s) = %t", vmm, got)
		}
	}
}
