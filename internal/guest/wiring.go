package guest

// Every guest has the same addresses, because each has a network namespace of
// its own. A snapshot can therefore be restored anywhere without renumbering.
const (
	TapName    = "tap0"
	GatewayIP  = "169.254.77.1"
	GatewayMAC = "06:00:a9:fe:4d:01"
	IP         = "169.254.77.2"
	MAC        = "06:00:a9:fe:4d:02"
	PrefixBits = 30
	AgentPort  = 7777
)

// MaxLayers bounds a template's layers: each takes one of the few interrupt
// lines that a microVM has.
const MaxLayers = 8
