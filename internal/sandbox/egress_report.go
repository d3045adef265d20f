package sandbox

import "time"

// EgressReport describes a VM's outbound connections since hostd last took it up.
type EgressReport struct {
	ActiveConnections int64 `json:"active_connections"`
	TotalConnections  int64 `json:"total_connections"`
	DeniedConnections int64 `json:"denied_connections"`
	BytesForwarded    int64 `json:"bytes_forwarded"`
	// Refusals are the latest, oldest first.
	Refusals []EgressRefusal `json:"refusals"`
}

// EgressRefusal is a connection or a DNS query that was refused.
type EgressRefusal struct {
	At time.Time `json:"at"`
	// Protocol is "tcp" or "dns".
	Protocol string `json:"protocol"`
	// Destination is a name, or an address, with the port if there was one.
	Destination string `json:"destination"`
	Reason      string `json:"reason"`
}
