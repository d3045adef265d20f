package bench

import (
	"cmp"
	"context"
	"errors"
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
	Enabled   bool   `json:"enabled"`
	Target    int    `json:"target_ready_slots"`
	Warming   int    `json:"warming_slots"`
	Ready     int    `json:"ready_slots"`
	Claimed   int    `json:"claimed_slots"`
}

type pool struct {
	admin        *client.Client
	id, template string
	// ours is false for a pool that the deployment had, which is left as it is.
	ours bool
}

// keepPool finds or makes a warm pool of the benchmark's template and shape.
func (b *bench) keepPool(ctx context.Context) (*pool, error) {
	pools, err := client.List[poolState](ctx, b.Admin, poolsPath)
	if err != nil {
		return nil, err
	}
	p := &pool{admin: b.Admin, template: b.Template}
	for _, each := range pools {
		if each.Template != b.Template || each.VCPU != vcpus || each.MemoryMiB != smallMiB {
			continue
		}
		if p.id = each.ID; !each.Enabled || each.Target == 0 {
			return nil, fmt.Errorf("the deployment's warm pool %s keeps no VM ready: enable or delete it", p.id)
		}
		return p, nil
	}
	if err := p.put(true); err != nil {
		return nil, fmt.Errorf("make a warm pool: %w", err)
	}
	p.ours = true
	b.afterRow(p.remove)
	return p, nil
}

func (p *pool) put(enabled bool) error {
	var made poolState
	err := p.admin.Do(context.Background(), http.MethodPut, poolsPath, map[string]any{
		"template_name": p.template, "vcpu": vcpus, "memory_mib": smallMiB, "enabled": enabled,
		"target_ready_slots": poolSize, "refill_per_tick": 1, "max_warming_slots": 1,
	}, &made)
	p.id = cmp.Or(p.id, made.ID)
	return err
}

// remove empties the pool first, so that the next row finds no member.
func (p *pool) remove() error {
	ctx := context.Background()
	err := p.put(false)
	if err == nil {
		err = p.await(ctx, "empty", func(now poolState) bool { return now.Ready+now.Warming == 0 })
	}
	if err = errors.Join(err, p.admin.Do(ctx, http.MethodDelete, poolsPath+"/"+p.id, nil, nil)); err != nil {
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
	return fmt.Errorf("waited %v in vain for warm pool %s to %s", poolWait, p.id, what)
}
