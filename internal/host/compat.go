package host

import (
	"slices"

	"sandbar/internal/sandbox"
	"sandbar/internal/vmm"
)

func compatOf(driver vmm.Driver) sandbox.Compat {
	info := driver.Info()
	return sandbox.Compat{VMM: info.Name, Version: info.Version, CPU: info.CPU}
}

// restores lists the kinds of memory snapshot that the host can restore. It makes the first.
func (h *Host) restores() []sandbox.Compat {
	kinds := []sandbox.Compat{h.compat}
	for _, driver := range h.Kept {
		kinds = append(kinds, compatOf(driver))
	}
	return kinds
}

// driverFor returns the driver that restores that kind of snapshot, or nil.
func (h *Host) driverFor(kind sandbox.Compat) vmm.Driver {
	if kind == h.compat {
		return h.Driver
	}
	if i := slices.IndexFunc(h.Kept, func(driver vmm.Driver) bool { return compatOf(driver) == kind }); i >= 0 {
		return h.Kept[i]
	}
	return nil
}
