package store

import "sandbar/internal/sandbox"

// PoolPolicy keeps warm pools for a template's newest releases.
type PoolPolicy struct {
	ID             string        `json:"id"`
	Org            string        `json:"org"`
	Template       string        `json:"template"`
	Shape          sandbox.Shape `json:"shape"`
	MinReady       int           `json:"min_ready"`
	MaxReady       int           `json:"max_ready"`
	RetainReleases int           `json:"retain_releases"`
}

// AllPoolPolicies selects the policies.
var AllPoolPolicies = Query{Partition: "warm-pool-policies"}

// PoolPolicyKey locates a policy.
func PoolPolicyKey(id string) Key { return Key{AllPoolPolicies.Partition, id} }

// PoolPolicies holds what the reconciler makes warm pools from.
var PoolPolicies = &Kind[PoolPolicy]{
	Name: "warm pool policy",
	Key:  func(p *PoolPolicy) Key { return PoolPolicyKey(p.ID) },
}
