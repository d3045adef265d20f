package firecracker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	openapi "github.com/go-openapi/runtime/client"
	"github.com/go-openapi/strfmt"
	"golang.org/x/sys/unix"

	"sandbar/internal/guest"
	"sandbar/internal/vmm"
)

const maxReplyBytes = 64 << 10

var errRefused = errors.New("refused")

// api speaks to one monitor: through the SDK's generated client, and by hand
// where the API has outgrown it.
type api struct {
	sdk  *operations.Client
	http *http.Client
}

func newAPI(socket string) api {
	return apiOver(&http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, socket) },
		DisableKeepAlives:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxReplyBytes,
	})
}

func apiOver(monitor http.RoundTripper) api {
	client := &http.Client{Transport: faultReader{monitor}}
	transport := openapi.NewWithClient("firecracker", "/", []string{"http"}, client)
	transport.Debug = false // else $DEBUG turns it on
	return api{sdk: operations.New(transport, strfmt.Default), http: client}
}

// dial goes through a descriptor, since the path may be too long for a socket
// address, and so that a symbolic link put there by the monitor leads nowhere.
func dial(ctx context.Context, socket string) (net.Conn, error) {
	fd, err := unix.Open(socket, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", socket, err)
	}
	defer unix.Close(fd)
	return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d", fd))
}

// faultReader bounds replies and turns refusals into errors that give Firecracker's reason.
type faultReader struct{ next http.RoundTripper }

func (f faultReader) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := f.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	reply.Body = http.MaxBytesReader(nil, reply.Body, maxReplyBytes)
	if reply.StatusCode < http.StatusMultipleChoices {
		return reply, nil
	}
	defer reply.Body.Close()
	var fault models.Error
	if err := json.NewDecoder(reply.Body).Decode(&fault); err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%w with status %d: %w", errRefused, reply.StatusCode, err)
	}
	return nil, fmt.Errorf("%w: %s", errRefused, fault.FaultMessage)
}

type object = map[string]any

func (a api) put(ctx context.Context, path string, body any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, "http://firecracker"+path, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := a.http.Do(request)
	if err != nil {
		return err
	}
	return reply.Body.Close()
}

func (a api) boot(ctx context.Context, spec vmm.Spec, limits Limits, offers offers) error {
	if _, err := a.sdk.PutMachineConfiguration(&operations.PutMachineConfigurationParams{Context: ctx, Body: &models.MachineConfiguration{
		VcpuCount: new(int64(spec.VCPU)), MemSizeMib: new(int64(spec.MemoryMiB)), TrackDirtyPages: true,
	}}); err != nil {
		return err
	}
	if err := a.addDevices(ctx, spec, limits, offers); err != nil {
		return err
	}
	args := []string{"reboot=k"}
	if offers.reportFreePages {
		if err := a.put(ctx, "/balloon", object{"amount_mib": 0, "deflate_on_oom": true, "free_page_reporting": true}); err != nil {
			return err
		}
		// Linux reports nothing while it relies on free pages staying zero. Nor could
		// it rely on that: a diff skips reported pages, so old content comes back.
		args = append(args, "init_on_free=0")
	}
	if _, err := a.sdk.PutGuestBootSource(&operations.PutGuestBootSourceParams{Context: ctx, Body: &models.BootSource{
		KernelImagePath: new(kernelFile), InitrdPath: initramfsFile, BootArgs: vmm.KernelArgs(args...),
	}}); err != nil {
		return err
	}
	_, err := a.sdk.CreateSyncAction(&operations.CreateSyncActionParams{Context: ctx, Info: &models.InstanceActionInfo{
		ActionType: new(models.InstanceActionInfoActionTypeInstanceStart),
	}})
	return err
}

// discardingDrive has a field that the SDK lacks. With it, the blocks of deleted files become holes in the disk's file.
type discardingDrive struct {
	*models.Drive
	Discard bool `json:"discard"`
}

func (a api) addDevices(ctx context.Context, spec vmm.Spec, limits Limits, offers offers) error {
	drives := []string{diskFile}
	for i := range spec.ReadOnly {
		drives = append(drives, readOnlyFile(i))
	}
	for _, name := range drives {
		drive := &models.Drive{
			DriveID: &name, PathOnHost: &name, IsRootDevice: new(false), IsReadOnly: new(name != diskFile),
			RateLimiter: perSecond(limits.DiskBytesPerSecond, limits.DiskOpsPerSecond),
		}
		if name == diskFile {
			// By default Firecracker ignores flushes, so a power cut would lose what the guest had synced.
			drive.CacheType = new(models.DriveCacheTypeWriteback)
		}
		if name == diskFile && offers.discard {
			err := a.put(ctx, "/drives/"+name, discardingDrive{drive, true})
			if err == nil {
				continue
			} else if !errors.Is(err, errRefused) {
				return err
			}
			// A disk that keeps its deleted blocks is better than no VM.
			slog.Warn("Firecracker refused a drive that passes discards on", "error", err)
		}
		if _, err := a.sdk.PutGuestDriveByID(&operations.PutGuestDriveByIDParams{Context: ctx, DriveID: name, Body: drive}); err != nil {
			return err
		}
	}
	const nic = "eth0"
	rate := perSecond(limits.NetworkBytesPerSecond, limits.NetworkPacketsPerSecond)
	if _, err := a.sdk.PutGuestNetworkInterfaceByID(&operations.PutGuestNetworkInterfaceByIDParams{Context: ctx, IfaceID: nic, Body: &models.NetworkInterface{
		IfaceID: new(nic), HostDevName: new(guest.TapName), GuestMac: guest.MAC, RxRateLimiter: rate, TxRateLimiter: rate,
	}}); err != nil {
		return err
	}
	return a.put(ctx, "/entropy", object{"rate_limiter": perSecond(entropyBytesPerSecond, 0)})
}

func (a api) load(ctx context.Context) error {
	return a.put(ctx, "/snapshot/load", object{
		"snapshot_path":     loadStateFile,
		"mem_backend":       object{"backend_type": "File", "backend_path": loadMemoryFile},
		"track_dirty_pages": true, // a snapshot does not remember this
		"resume_vm":         true,
	})
}

func (a api) save(ctx context.Context, kind string) error {
	_, err := a.sdk.CreateSnapshot(&operations.CreateSnapshotParams{Context: ctx, Body: &models.SnapshotCreateParams{
		SnapshotType: kind, SnapshotPath: new(saveStateFile), MemFilePath: new(saveMemoryFile),
	}})
	return err
}

func (a api) setState(ctx context.Context, state string) error {
	_, err := a.sdk.PatchVM(&operations.PatchVMParams{Context: ctx, Body: &models.VM{State: &state}})
	return err
}

func (a api) state(ctx context.Context) (string, error) {
	reply, err := a.sdk.DescribeInstance(&operations.DescribeInstanceParams{Context: ctx})
	if err != nil {
		return "", err
	}
	if reply.Payload == nil || reply.Payload.State == nil {
		return "", errors.New("the monitor named no state")
	}
	return *reply.Payload.State, nil
}
