// Package hostsetup finds out what a machine can run, and prepares it to run Firecracker.
package hostsetup

import (
	"errors"
	"fmt"
	"os"
	"regexp"
)

// ErrNoVirtualization means that the machine cannot run KVM guests.
var ErrNoVirtualization = errors.New("no hardware virtualization")

var virtualizationFlag = regexp.MustCompile(`(?m)^flags\s*:.*\s(vmx|svm)(\s|$)`)

// HardwareVirtualization returns nil if KVM guests can run here, else an error
// that wraps ErrNoVirtualization. /dev/kvm alone proves nothing: without the
// CPU's help it may open and still boot no ordinary kernel.
func HardwareVirtualization() error {
	if _, err := kvmModule(); err != nil {
		return err
	}
	if err := checkDevice("/dev/kvm"); err != nil {
		return fmt.Errorf("%w: %w", ErrNoVirtualization, err)
	}
	return nil
}

// kvmModule names the kernel module that drives this CPU's virtualization.
func kvmModule() (string, error) {
	cpuinfo, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrNoVirtualization, err)
	}
	switch flag := virtualizationFlag.FindSubmatch(cpuinfo); {
	case flag == nil:
		return "", fmt.Errorf("%w: the CPU has neither the vmx nor the svm flag", ErrNoVirtualization)
	case string(flag[1]) == "vmx":
		return "kvm_intel", nil
	default:
		return "kvm_amd", nil
	}
}

func checkDevice(path string) error {
	device, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return device.Close()
}
