package store

import "time"

// APIKey is what is kept of a key: never the secret.
type APIKey struct {
	ID string `json:"id"`
	// Org is empty for an administrator's key.
	Org  string `json:"org,omitempty"`
	Name string `json:"name,omitempty"`
	// Hash is the secret's SHA-256, in hex.
	Hash      string    `json:"hash"`
	CreatedAt time.Time `json:"created_at"`
	// Scopes are as they were given; none means all.
	Scopes []string `json:"scopes,omitempty"`
	// Life is what the key was made with. A rotation can bring ExpiresAt forward.
	Life       time.Duration `json:"life,omitempty"`
	ExpiresAt  time.Time     `json:"expires_at,omitzero"`
	ReplacedBy string        `json:"replaced_by,omitempty"`
}

// APIKeyKey locates a key.
func APIKeyKey(id string) Key { return Single("api-key", id) }

// APIKeysOf selects the links to an organization's keys, or with "" the administrators'.
func APIKeysOf(org string) Query { return Query{Partition: "org-api-keys#" + org} }

// APIKeys holds the keys that are not revoked.
var APIKeys = &Kind[APIKey]{
	Name:  "key",
	Key:   func(k *APIKey) Key { return APIKeyKey(k.ID) },
	Links: func(k *APIKey) []Key { return []Key{{APIKeysOf(k.Org).Partition, k.ID}} },
}
