package image

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
)

// kernelPackage follows the suite's 6.12 series through its security updates.
const kernelPackage = "linux-image-cloud-amd64"

// kernelFormat is part of the cache key: raise it when buildKernel's results change.
const kernelFormat = 1

// bootModules are loaded from the initramfs, unless the kernel has them built in.
var bootModules = []string{
	"virtio_mmio", "virtio_blk", "virtio_net", "virtio_balloon", "virtio_rng",
	"ext4", "erofs", "overlay", "inet_diag", "tcp_diag",
}

var kernelInputs = []any{kernelFormat, suite, kernelPackage, bootModules}

// Kernel is the guest kernel.
type Kernel struct {
	Release string // as "uname -r" prints it
	Image   File   // an uncompressed vmlinux
	Modules File   // EROFS; its root holds the directory Release

	boot []File // uncompressed bootModules, named so that they sort in load order
}

// Kernel returns Debian's cloud kernel.
func (c *Cache) Kernel(ctx context.Context) (Kernel, error) {
	built, err := c.ensure(ctx, "kernel", kernelInputs, c.buildKernel)
	if err != nil {
		return Kernel{}, err
	}
	kernel := Kernel{Image: built.files["vmlinux"], Modules: built.files["modules.erofs"]}
	for _, name := range slices.Sorted(maps.Keys(built.files)) {
		if filepath.Ext(name) == ".ko" {
			kernel.boot = append(kernel.boot, built.files[name])
		}
	}
	kernel.Release, err = built.text("release")
	return kernel, err
}

func (c *Cache) buildKernel(ctx context.Context, out, work string) error {
	c.report("kernel: reading Debian's package lists")
	debian, err := c.openArchive(ctx, filepath.Join(work, "apt"))
	if err != nil {
		return err
	}
	name, err := debian.resolve(ctx, kernelPackage)
	if err != nil {
		return err
	}
	c.report("kernel: fetching %s", name)
	root := filepath.Join(work, "root")
	if err := debian.extract(ctx, name, root); err != nil {
		return err
	}
	vmlinuz, err := onlyMatch(root, "boot/vmlinuz-*")
	if err != nil {
		return err
	}
	if err := unpackKernel(filepath.Join(out, "vmlinux"), vmlinuz); err != nil {
		return fmt.Errorf("unpack %s: %w", filepath.Base(vmlinuz), err)
	}
	release := strings.TrimPrefix(filepath.Base(vmlinuz), "vmlinuz-")
	// kmod looks for lib/modules below the directory that it is given.
	usr := filepath.Join(root, "usr")
	if err := run(tool(ctx, "depmod", "--basedir", usr, release)); err != nil {
		return err
	}
	if err := unpackBootModules(ctx, out, usr, release); err != nil {
		return err
	}
	// A fixed time and UUID give one package the same digest on every machine.
	err = run(tool(ctx, "mkfs.erofs", "--quiet", "--all-root", "-T0", "-U00000000-0000-0000-0000-000000000000",
		filepath.Join(out, "modules.erofs"), filepath.Join(usr, "lib/modules")))
	if err != nil {
		return err
	}
	c.report("kernel: %s is ready", release)
	return writeFiles(out, map[string]string{"release": release})
}

// unpackKernel takes the ELF kernel out of a bzImage, by the x86 boot protocol's header.
func unpackKernel(dst, vmlinuz string) error {
	const setupSectors, magic, payloadOffset, payloadLength = 0x1f1, 0x202, 0x248, 0x24c
	image, err := os.ReadFile(vmlinuz)
	if err != nil {
		return err
	}
	if len(image) < payloadLength+4 || string(image[magic:magic+4]) != "HdrS" {
		return errors.New("it is not a bzImage")
	}
	start := (int(image[setupSectors])+1)*512 + int(binary.LittleEndian.Uint32(image[payloadOffset:]))
	// The payload's last four bytes are its unpacked size.
	end := start + int(binary.LittleEndian.Uint32(image[payloadLength:])) - 4
	if end < start || end > len(image) {
		return fmt.Errorf("its payload, bytes %d to %d, is outside its %d bytes", start, end, len(image))
	}
	decoder, err := zstd.NewReader(nil)
	if err != nil {
		return err
	}
	defer decoder.Close()
	vmlinux, err := decoder.DecodeAll(image[start:end], nil)
	if err != nil {
		return fmt.Errorf("read its payload as zstd: %w", err)
	}
	return os.WriteFile(dst, vmlinux, 0o644)
}

func unpackBootModules(ctx context.Context, out, base, release string) error {
	plan, err := output(tool(ctx, "modprobe", append([]string{
		"--config", os.DevNull, "--dirname", base, "--set-version", release, "--show-depends", "--all",
	}, bootModules...)...))
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	for line := range strings.Lines(string(plan)) {
		path, isModule := strings.CutPrefix(strings.TrimSpace(line), "insmod ")
		// A module for one CPU feature is optional, and fails to load without the feature.
		if !isModule || seen[path] || strings.Contains(path, "/kernel/arch/") {
			continue
		}
		seen[path] = true
		module, err := output(tool(ctx, "xz", "--decompress", "--stdout", path))
		if err != nil {
			return err
		}
		name := fmt.Sprintf("%02d-%s", len(seen), strings.TrimSuffix(filepath.Base(path), ".xz"))
		if err := os.WriteFile(filepath.Join(out, name), module, 0o644); err != nil {
			return err
		}
	}
	return nil
}
