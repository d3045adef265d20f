package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"sandbar/client"
	"sandbar/client/wire"
)

const (
	poolsPath = wire.AdminRoot + "/warm-pools"
	poolWait  = 10 * time.Minute
	poolPoll  = 200 * time.Millisecond
	// poolSize is small, since placement finds the hosts that have a member.
	poolSize = 2
)

type pool struct {
	admin        *client.Client
	id, template string
	// org is empty for a built-in template.
	org       string
	memoryMiB int
	// ours is false for a pool that the deployment had, which is left as it is.
	ours bool
}

// keepPool finds or makes a warm pool of the benchmark's template and shape.
func (b *bench) keepPool(ctx context.Context) (*pool, error) {
	pools, err := client.List[wire.WarmPool](ctx, b.Admin, poolsPath)
	if err != nil {
		return nil, err
	}
	p := &pool{admin: b.Admin, template: b.Template, memoryMiB: smallMiB}
	for _, each := range pools {
		if each.Template != b.Template || each.VCPU != vcpus || each.MemoryMiB != smallMiB {
			continue
		}
		if p.id = each.ID; !wire.Value(each.Enabled) || each.Target == 0 {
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
	var made wire.WarmPool
	err := p.admin.Do(context.Background(), http.MethodPut, poolsPath, wire.PoolSettings{
		PoolSubject: wire.PoolSubject{OrgID: p.org, Template: p.template, VCPU: vcpus, MemoryMiB: p.memoryMiB},
		Target:      poolSize, RefillPerTick: 1, MaxWarming: 1, Enabled: &enabled,
	}, &made)
	p.id = cmp.Or(p.id, made.ID)
	return err
}

// remove empties the pool first, so that the next row finds no member.
func (p *pool) remove() error {
	ctx := context.Background()
	err := p.put(false)
	if err == nil {
		err = p.await(ctx, "empty", func(now wire.WarmPool) bool { return now.Ready+now.Warming == 0 })
	}
	if err = errors.Join(err, p.admin.Do(ctx, http.MethodDelete, poolsPath+"/"+p.id, nil, nil)); err != nil {
		return fmt.Errorf("remove warm pool %s: %w", p.id, err)
	}
	return nil
}

func (p *pool) full(now wire.WarmPool) bool {
	if !p.ours {
		return now.Ready > 0
	}
	return now.Ready >= poolSize && now.Warming == 0
}

func (p *pool) state(ctx context.Context) (wire.WarmPool, error) {
	pools, err := client.List[wire.WarmPool](ctx, p.admin, poolsPath)
	if err != nil {
		return wire.WarmPool{}, err
	}
	i := slices.IndexFunc(pools, func(each wire.WarmPool) bool { return each.ID == p.id })
	if i < 0 {
		return wire.WarmPool{}, fmt.Errorf("warm pool %s is gone", p.id)
	}
	return pools[i], nil
}

func (p *pool) await(ctx context.Context, what string, done func(wire.WarmPool) bool) error {
	for deadline := time.Now().Add(poolWait); time.Now().Before(deadline); time.Sleep(poolPoll) {
		if now, err := p.state(ctx); err != nil || done(now) {
			return err
		}
	}
	return fmt.Errorf("waited %v in vain for warm pool %s to %s", poolWait, p.id, what)
}
