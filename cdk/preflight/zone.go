package preflight

import (
	"context"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/route53"

	"sandbar/cdk/config"
)

// checkZone refuses a zone in which the certificate's validation would wait for hours, and then fail.
func checkZone(ctx context.Context, cloud aws.Config, set config.Settings) error {
	found, err := route53.NewFromConfig(cloud).GetHostedZone(ctx, &route53.GetHostedZoneInput{Id: &set.HostedZoneID})
	if err != nil {
		return fmt.Errorf("read the zone that hostedZoneId names, %s: %w", set.HostedZoneID, err)
	}
	zone := found.HostedZone
	switch name := strings.TrimSuffix(aws.ToString(zone.Name), "."); {
	case zone.Config != nil && zone.Config.PrivateZone:
		return fmt.Errorf("hostedZoneId %s (%s) is a private zone; the certificate needs a public one", set.HostedZoneID, name)
	case !strings.HasSuffix("."+set.Domain, "."+name):
		return fmt.Errorf("domain %s is outside hostedZoneId %s, which is the zone %s", set.Domain, set.HostedZoneID, name)
	}
	return nil
}
