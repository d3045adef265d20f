package preflight

import (
	"fmt"
	"io"
	"text/tabwriter"

	"sandbar/cdk/config"
)

// On-demand prices in US dollars; see priceSource.
const (
	priceSource = "us-east-1 prices as remembered in December 2026, not checked against AWS's price list"

	hoursPerMonth  = 730
	natHourly      = 0.045
	balancerHourly = 0.0225
	addressHourly  = 0.005
	volumeGiBMonth = 0.08
	// A data volume has 375 MiB/s more than gp3 includes.
	throughputMonth = 15
	rootVolumeGiB   = 30
	monitoringMonth = 10 // the alarms, the metrics and the dashboard, roughly
)

func printIdleCost(set config.Settings, out io.Writer) error {
	hosts, instance, nats := set.Hosts.Min, set.Instance(), set.Network.NATGateways
	volumesMonth := rootVolumeGiB * volumeGiBMonth
	if !instance.LocalNVMe {
		volumesMonth += float64(set.Hosts.VolumeGiB)*volumeGiBMonth + throughputMonth
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Idle cost a month, at %s:\n", priceSource)
	total := 0.0
	for _, item := range []struct {
		name    string
		count   int
		monthly float64
	}{
		{fmt.Sprintf("%s at $%.4g an hour", instance.Name, instance.HourlyUSD), hosts, instance.HourlyUSD * hoursPerMonth},
		{"host's EBS volumes", hosts, volumesMonth},
		{"NAT gateway", nats, natHourly * hoursPerMonth},
		{"load balancer", 1, balancerHourly * hoursPerMonth},
		{"public IPv4 address", nats + len(set.Network.Zones), addressHourly * hoursPerMonth},
		{"set of alarms, metrics and dashboard", 1, monitoringMonth},
	} {
		if cost := float64(item.count) * item.monthly; cost > 0 {
			total += cost
			fmt.Fprintf(table, "  %d x %s\t$%.0f\n", item.count, item.name, cost)
		}
	}
	fmt.Fprintf(table, "  Total\t$%.0f\n", total)
	fmt.Fprintf(table, "Each host beyond hosts.min (%d), up to %d in all, adds $%.2f an hour. S3, requests and traffic are extra.\n",
		hosts, set.Hosts.Max, instance.HourlyUSD+volumesMonth/hoursPerMonth)
	return table.Flush()
}
