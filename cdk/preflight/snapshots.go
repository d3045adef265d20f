package preflight

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"sandbar/cdk/config"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

const pageSize = 200

// warnOfMixedCPUs does not refuse, since a deployment may have such hosts already.
func warnOfMixedCPUs(instance config.InstanceType, out io.Writer) error {
	if len(instance.CPUs) == 1 {
		return nil
	}
	_, err := fmt.Fprintf(out, "Warning: EC2 gives each %s one of several CPUs (%s), and a sandbox's memory is restored only on the one that saved it. "+
		"A suspended sandbox may find no host to wake on. Prefer another hosts.instanceType.\n", instance.Name, strings.Join(instance.CPUs, ", "))
	return err
}

// checkSnapshots asks the table and not the stack, since the table outlives it.
func checkSnapshots(ctx context.Context, cloud aws.Config, set config.Settings, force bool, out io.Writer) error {
	table := store.New(cloud, set.TableName())
	memory, err := store.ScalerMemories.Find(ctx, table, store.ScalerMemoryKey)
	if _, firstDeploy := errors.AsType[*types.ResourceNotFoundException](err); firstDeploy {
		return nil
	} else if err != nil {
		return fmt.Errorf("read the hosts' present type from table %s: %w", set.TableName(), err)
	}
	if memory == nil || memory.InstanceType == "" {
		return nil
	}
	old, _ := config.LookupInstanceType(memory.InstanceType) // an unknown one has no CPU, and so differs
	if slices.Equal(old.CPUs, set.Instance().CPUs) {
		return nil
	}
	holder, err := findMemory(ctx, table)
	if err != nil {
		return fmt.Errorf("look for memory snapshots in table %s: %w", set.TableName(), err)
	}
	hosts, err := store.Hosts.List(ctx, table, store.AllHosts)
	if err != nil {
		return fmt.Errorf("list the hosts in table %s: %w", set.TableName(), err)
	}
	harm := fmt.Sprintf("%s has another CPU than the present %s, ", set.Hosts.InstanceType, memory.InstanceType)
	switch {
	case holder != "":
		harm += fmt.Sprintf("so the memory of running and suspended sandboxes and of snapshots (%s, for one) "+
			"could not be restored on it; they could still start from their disks", holder)
	case slices.ContainsFunc(hosts, func(host *sandbox.Host) bool { return host.Alive(time.Now()) }):
		harm += "whose hosts would stay and take sandboxes that could not move to it with their memory. " +
			"No sandbox or snapshot has memory now, so an instance refresh straight after a forced deploy loses only that of sandboxes made meanwhile"
	default:
		return nil
	}
	if !force {
		return fmt.Errorf("%s. Choose a type with the same CPU, or deploy with FORCE=1 (cdk deploy -c force=true)", harm)
	}
	_, err = fmt.Fprintf(out, "Warning: %s.\n", harm)
	return err
}

// findMemory returns the id of a sandbox or snapshot whose memory depends on the CPU, or "".
func findMemory(ctx context.Context, table *store.Store) (string, error) {
	orgs, err := store.Orgs.List(ctx, table, store.AllOrgs)
	if err != nil {
		return "", err
	}
	hasMemory := func(saved *sandbox.Saved) bool { return saved != nil && !saved.DiskOnly() }
	for _, org := range orgs {
		id, err := findIn(ctx, table, store.SandboxesOf(org.ID), store.Sandboxes, store.SandboxKey,
			func(s *sandbox.Sandbox) bool { return s.HasVM() || hasMemory(s.RestorePoint()) })
		if id == "" && err == nil {
			id, err = findIn(ctx, table, store.SnapshotsOf(org.ID), store.Snapshots, func(id string) store.Key { return store.SnapshotKey(org.ID, id) },
				func(s *sandbox.Snapshot) bool { return hasMemory(s.Saved) })
		}
		if id != "" || err != nil {
			return id, err
		}
	}
	return "", nil
}

// findIn reads a page at a time, since the first usually settles it.
func findIn[T any](ctx context.Context, table *store.Store, query store.Query, kind *store.Kind[T], key func(string) store.Key, match func(*T) bool) (string, error) {
	for query.Limit = pageSize; ; {
		ids, err := table.Links(ctx, query)
		if err != nil || len(ids) == 0 {
			return "", err
		}
		for _, id := range ids {
			if record, err := kind.Find(ctx, table, key(id)); err != nil || record != nil && match(record) {
				return id, err
			}
		}
		query.After = ids[len(ids)-1]
	}
}
