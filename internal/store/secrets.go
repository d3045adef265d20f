package store

import "time"

// Secret describes a value that an organization keeps in Secrets Manager through the API.
type Secret struct {
	ID        string            `json:"id"`
	Org       string            `json:"org"`
	Name      string            `json:"name"`
	Version   int               `json:"version"`
	Metadata  map[string]string `json:"metadata,omitempty"`
	CreatedAt time.Time         `json:"created_at"`
	UpdatedAt time.Time         `json:"updated_at"`
}

// SecretsOf selects an organization's secrets, by name.
func SecretsOf(org string) Query { return Query{Partition: "secrets#" + org} }

// SecretKey locates a secret.
func SecretKey(org, name string) Key { return Key{SecretsOf(org).Partition, name} }

// Secrets hold no value.
var Secrets = &Kind[Secret]{
	Name: "secret",
	Key:  func(s *Secret) Key { return SecretKey(s.Org, s.Name) },
}
