package qemu

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"sandbar/internal/guest"
	"sandbar/internal/vmm"
)

// cpuModel is the oldest with x86-64-v2, which numpy's wheels and others require.
// Newer vector instructions are slower to emulate than the code they replace.
const cpuModel = "Nehalem"

// arguments returns QEMU's command line, to be run in the driver's directory
// with the monitor's socket as descriptor 3. The machine starts paused.
func arguments(spec vmm.Spec, tscKHz int, restoring bool) ([]string, error) {
	var failed error
	abs := func(path string) string {
		absolute, err := filepath.Abs(path)
		failed = errors.Join(failed, err)
		return absolute
	}
	args := []string{
		"nsenter", "--net=" + abs(spec.NetNS), program,
		"-name", spec.ID, "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-S",
		"-machine", "microvm,memory-backend=ram",
		// With a thread for each vCPU, the kernel panics as it patches its own code.
		"-accel", "tcg,thread=single,tb-size=256",
		// Without arat an idle guest takes timer interrupts that cost 6% of a core.
		"-cpu", cpuModel + ",+arat,-spec-ctrl",
		"-smp", strconv.Itoa(spec.VCPU), "-m", strconv.Itoa(spec.MemoryMiB),
		"-object", fmt.Sprintf("memory-backend-file,id=ram,size=%dM,mem-path=%s,share=on", spec.MemoryMiB, memoryFile),
		"-chardev", "file,id=console,append=on,path=" + consoleFile, "-serial", "chardev:console",
		"-chardev", "socket,id=qmp,fd=3,server=on,wait=off", "-mon", "chardev=qmp,mode=control",
		"-global", "virtio-mmio.force-legacy=false",
		"-netdev", "tap,id=net,script=no,downscript=no,ifname=" + guest.TapName,
		"-device", "virtio-net-device,netdev=net,mac=" + guest.MAC,
	}
	for i, path := range append([]string{spec.Disk}, spec.ReadOnly...) {
		access := "readonly=on"
		if i == 0 {
			// The guest's flushes reach the host's disk, so what it synced survives a power cut.
			access = "cache=writeback,discard=unmap,detect-zeroes=unmap"
		}
		args = append(args,
			"-drive", fmt.Sprintf("id=drive%d,if=none,format=raw,%s,file.driver=file,file.locking=off,file.filename=%s",
				i, access, strings.ReplaceAll(abs(path), ",", ",,")),
			"-device", fmt.Sprintf("virtio-blk-device,drive=drive%d", i))
	}
	if restoring {
		return append(args, "-incoming", "defer"), failed // the kernel is in the guest's memory
	}
	args = append(args,
		"-kernel", abs(spec.Kernel), "-initrd", abs(spec.Initramfs),
		"-append", vmm.KernelArgs("reboot=t",
			// An emulated guest hangs if it calibrates its clock. No argument spares it
			// the calibration of its APIC timer, which takes 100 ms and which microvm
			// has no second timer to check. If QEMU is kept off the CPU just then, the
			// guest's timers run fast or slow for good, or it gets none and its boot hangs.
			fmt.Sprintf("tsc_early_khz=%d", tscKHz), "tsc=reliable", "no_timer_check",
			// QEMU 7.2 can load garbage into the flags at cmpxchg16b, which the kernel's
			// allocator runs all the time. Now and then that crashes the guest.
			"clearcpuid=cx16",
			// An emulated CPU does not speculate.
			"mitigations=off"),
	)
	return args, failed
}

// setupDigest returns vmm.Info.Setup. It leaves out the clock rate, which
// differs a little between like hosts, and which Info.CPU names roughly.
func setupDigest() (string, error) {
	args, err := arguments(vmm.SetupSpec(), 0, false)
	if err != nil {
		return "", fmt.Errorf("describe a boot: %w", err)
	}
	return vmm.SetupDigest(args), nil
}

var bogoMIPSPattern = regexp.MustCompile(`(?m)^bogomips\s*: ([\d.]+)$`)

// hostTSCKHz returns the rate of the time stamp counter, which an emulated guest
// reads from the host. On x86 Linux reports twice that rate as BogoMIPS.
func hostTSCKHz() (int, error) {
	cpuinfo, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		return 0, fmt.Errorf("find the CPU's clock rate: %w", err)
	}
	match := bogoMIPSPattern.FindSubmatch(cpuinfo)
	if match == nil {
		return 0, errors.New("find the CPU's clock rate: /proc/cpuinfo has no bogomips; only x86-64 hosts are supported")
	}
	bogoMIPS, err := strconv.ParseFloat(string(match[1]), 64)
	if err != nil {
		return 0, fmt.Errorf("find the CPU's clock rate: %w", err)
	}
	return int(bogoMIPS * 1000 / 2), nil
}
