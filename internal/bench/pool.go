package bench

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"sandbar/internal/client"
)

const (
	poolsPath = "/admin/api/v1/warm-pools"
	poolWait  = 10 * time.Minute
	poolPoll  = 200 * time.Millisecond
	// poolSize is small, since placement finds the hosts that have a member.
	poolSize = 2
)

type poolState struct {
	ID        string `json:"id"`
	Template  string `json:"template_name"`
	VCPU      int    `json:"vcpu"`
	MemoryMiB int    `json:"memory_mib"`
	Warming   int    `json:"warming_slots"`
	Ready     int    `json:"ready_slots"`
	Claimed   int    `json:"claimed_slots"`
}

type pool struct {
	admin *client.Client
	id    string
	// ours is false for a pool that the deployment had, which is left as it is.
	ours bool
}

// keepPool finds or makes a warm pool of the benchmark's template and shape.
func (b *bench) keepPool(ctx context.Context) (*pool, error) {
	admin := b.Admin
	pools, err := client.List[poolState](ctx, admin, poolsPath)
	if err != nil {
		return nil, err
	}
	for _, each := range pools {
		if each.Template == b.Template && each.VCPU == vcpus && each.MemoryMiB == smallMiB {
			return &pool{admin: admin, id: each.ID}, nil
		}
	}
	var made poolState
	err = admin.Do(ctx, http.MethodPut, poolsPath, map[string]any{
		"template_name": b.Template, "vcpu": vcpus, "memory_mib": smallMiB,
		"target_ready_slots": poolSize, "refill_per_tick": 1, "max_warming_slots": 1,
	}, &made)
	if err != nil {
		return nil, fmt.Errorf("make a warm pool: %w", err)
	}
	p := &pool{admin: admin, id: made.ID, ours: true}
	b.afterRow(p.remove)
	return p, nil
}

// remove empties the pool first, so that the next row finds no member.
func (p *pool) remove() error {
	ctx := context.Background()
	now, err := p.state(ctx)
	if err == nil {
		err = p.admin.Do(ctx, http.MethodPut, poolsPath, map[string]any{
			"template_name": now.Template, "vcpu": vcpus, "memory_mib": smallMiB, "enabled": false,
			"target_ready_slots": poolSize, "refill_per_tick": 1, "max_warming_slots": 1,
		}, nil)
	}
	if err == nil {
		err = p.await(ctx, "empty", func(now poolState) bool { return now.Ready+now.Warming == 0 })
	}
	if err == nil {
		err = p.admin.Do(ctx, http.MethodDelete, poolsPath+"/"+p.id, nil, nil)
	}
	if err != nil {
		return fmt.Errorf("remove warm pool %s: %w", p.id, err)
	}
	return nil
}

func (p *pool) full(now poolState) bool {
	if !p.ours {
		return now.Ready > 0
	}
	return now.Ready >= poolSize && now.Warming == 0
}

func (p *pool) state(ctx context.Context) (poolState, error) {
	pools, err := client.List[poolState](ctx, p.admin, poolsPath)
	if err != nil {
		return poolState{}, err
	}
	i := slices.IndexFunc(pools, func(each poolState) bool { return each.ID == p.id })
	if i < 0 {
		return poolState{}, fmt.Errorf("warm pool %s is gone", p.id)
	}
	return pools[i], nil
}

func (p *pool) await(ctx context.Context, what string, done func(poolState) bool) error {
	for deadline := time.Now().Add(poolWait); time.Now().Before(deadline); time.Sleep(poolPoll) {
		if now, err := p.state(ctx); err != nil || done(now) {
			return err
		}
	}
	return fmt.Errorf("warm pool %s did not %s within %v", p.id, what, poolWait)
}
