package store

import (
	"time"

	"sandbar/internal/sandbox"
)

// CredentialReference lets an organization's network policies name a secret.
type CredentialReference struct {
	ID        string    `json:"id"`
	Org       string    `json:"org"`
	SecretARN string    `json:"secret_arn"`
	CreatedAt time.Time `json:"created_at"`
	// Linked says that TemplatesWithCredentials has every template that names it. Earlier releases wrote no such links.
	Linked bool `json:"linked,omitempty"`
}

// CredentialReferenceKey locates a reference.
func CredentialReferenceKey(org, id string) Key { return Key{"credential-references#" + org, id} }

// CredentialReferences hold no secret's value.
var CredentialReferences = &Kind[CredentialReference]{
	Name: "credential reference",
	Key:  func(r *CredentialReference) Key { return CredentialReferenceKey(r.Org, r.ID) },
}

// EgressProfile is an allow-list that the operator has named.
type EgressProfile struct {
	Name  string                `json:"name"`
	Allow []sandbox.Destination `json:"allow"`
}

// AllEgressProfiles selects the operator's profiles, by name.
var AllEgressProfiles = Query{Partition: "egress-profiles"}

// EgressProfileKey locates a profile.
func EgressProfileKey(name string) Key { return Key{AllEgressProfiles.Partition, name} }

// EgressProfiles add to the built-in ones, or replace them.
var EgressProfiles = &Kind[EgressProfile]{
	Name: "egress profile",
	Key:  func(p *EgressProfile) Key { return EgressProfileKey(p.Name) },
}
