package vmm

import (
	"slices"
	"strings"
)

var commonKernelArgs = []string{
	"console=ttyS0", "quiet",
	// A panic reboots at once, and a reboot ends the monitor.
	"panic=-1",
	// Freed pages are zeroed, which keeps them out of snapshots.
	"init_on_free=1",
	// Probes for hardware that no microVM has, and self-tests, only cost boot time.
	"pci=off", "i8042.noaux", "i8042.nomux", "i8042.nopnp", "i8042.dumbkbd",
	"swiotlb=noforce", "cryptomgr.notests",
	// A paused or starved guest is not a hung one.
	"nowatchdog", "rcupdate.rcu_cpu_stall_suppress=1",
}

// KernelArgs returns the guest kernel's command line: what every guest needs,
// then the driver's own arguments, which must include its "reboot=" method.
func KernelArgs(driver ...string) string {
	return strings.Join(slices.Concat(commonKernelArgs, driver), " ")
}
