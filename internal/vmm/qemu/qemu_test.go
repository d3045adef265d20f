package qemu_test

import (
	"testing"

	"sandbar/internal/vmm/qemu"
	"sandbar/internal/vmm/vmmtest"
)

func TestContract(t *testing.T) {
	driver, err := qemu.New(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	vmmtest.Run(t, driver)
}
