package guest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"sandbar/internal/guest/wire"
)

// Feature names something that not every agent can do. An agent lives on in
// snapshots, so a host may meet any that was ever released.
type Feature string

// The features. Their names go on the wire and into errors.
const (
	// SyncedFiles means that the agent puts a change of files on the disk before it answers.
	SyncedFiles Feature = "synced_files"
	// WriteBatches means that the agent writes several files in one call.
	WriteBatches Feature = "write_batches"
	// LastingKeys means that the agent honours Once.Lasting and Once.At.
	LastingKeys Feature = "lasting_keys"
	// KernelFiles means that the agent knows that files in /sys and /proc have no true size.
	KernelFiles Feature = "kernel_files"
	// Freezes means that the agent can freeze the disk; see Client.FreezeDisk.
	Freezes Feature = "freezes"
)

// Features returns those of this build's agent.
func Features() []Feature {
	return []Feature{SyncedFiles, WriteBatches, LastingKeys, KernelFiles, Freezes}
}

// MissingFeatureError refuses what a guest's agent is too old for. It is an ErrUnsupported.
type MissingFeatureError struct{ Feature Feature }

func (e *MissingFeatureError) Error() string {
	return fmt.Sprintf("the sandbox's agent lacks the feature %s; stop and start the sandbox to give it the current agent", e.Feature)
}

func (*MissingFeatureError) Unwrap() error { return ErrUnsupported }

// Has reports whether the agent has a feature. The reply to Configure lists
// them, so only a client that has not configured its guest needs to ask, once.
func (c *Client) Has(ctx context.Context, feature Feature) (bool, error) {
	if c.features.Load() == nil {
		features, err := ask[[]Feature](unkeyed(ctx), c, wire.OpFeatures, As{}, nil)
		// An agent that does not know the question is older than every feature.
		if err != nil && !errors.Is(err, ErrUnsupported) {
			return false, err
		}
		c.features.Store(&features)
	}
	return slices.Contains(*c.features.Load(), feature), nil
}

// Require fails with a MissingFeatureError unless the agent has a feature.
func (c *Client) Require(ctx context.Context, feature Feature) error {
	has, err := c.Has(ctx, feature)
	if err == nil && !has {
		return &MissingFeatureError{feature}
	}
	return err
}
