package store

import (
	"time"

	"sandbar/internal/sandbox"
)

// Conversion points at the latest build that converted an image, so that creates share one.
type Conversion struct {
	Org      string `json:"org"`
	Template string `json:"template"`
	// Login stands for the user that the build logs in as. A create that can log in
	// must not fail because it joined a build that cannot.
	Login string    `json:"login"`
	Build string    `json:"build"`
	At    time.Time `json:"at"`
}

// ConversionKey locates a Conversion.
func ConversionKey(org, template, login string) Key {
	return Single("conversion", org+"#"+template+"#"+login)
}

// Conversions outlast the longest that their build can wait and run.
var Conversions = &Kind[Conversion]{
	Name:    "conversion",
	Key:     func(c *Conversion) Key { return ConversionKey(c.Org, c.Template, c.Login) },
	Expires: func(c *Conversion) time.Time { return c.At.Add(BuildRetention) },
}

// QueuedConversionsOf selects the links to an organization's conversions that await their turn, oldest first.
func QueuedConversionsOf(org string) Query { return Query{Partition: "queued-conversions#" + org} }

// SandboxesAwaiting selects the links to the sandboxes that wait for a conversion.
func SandboxesAwaiting(build string) Query { return Query{Partition: "sandboxes-awaiting#" + build} }

// ImagesOf selects the templates that hold an organization's converted images.
func ImagesOf(org string) Query {
	return Query{Partition: TemplatesOf(org).Partition, Prefix: sandbox.ImageTemplatePrefix}
}
