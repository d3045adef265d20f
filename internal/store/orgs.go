package store

import "sandbar/internal/sandbox"

// AllOrgs selects the organizations, oldest first.
var AllOrgs = Query{Partition: "orgs", Sharded: true}

// OrgKey locates an organization.
func OrgKey(id string) Key { return Sharded(AllOrgs.Partition, id) }

// Orgs holds the tenants.
var Orgs = &Kind[sandbox.Org]{
	Name: "organization",
	Key:  func(o *sandbox.Org) Key { return OrgKey(o.ID) },
}
