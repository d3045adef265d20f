package sandbox

// Ingress says which of a sandbox's ports can be reached, and by whom.
type Ingress struct{}
