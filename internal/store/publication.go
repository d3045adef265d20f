package store

import "time"

// Publication says how far the fleet is with the latest deployment's built-in templates.
type Publication struct {
	Deployed time.Time `json:"deployed"`
	// Host is at work on them, unless Until has passed.
	Host  string    `json:"host"`
	Until time.Time `json:"until"`
	Done  bool      `json:"done"`
}

// PublicationKey locates the only Publication.
var PublicationKey = Key{"publication", "builtins"}

// Publications holds it.
var Publications = &Kind[Publication]{Name: "publication", Key: func(*Publication) Key { return PublicationKey }}
