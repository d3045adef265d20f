package stack

import (
	"encoding/binary"
	"net/netip"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsec2"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"

	"sandbar/internal/hostboot"
)

const (
	anywhere = "0.0.0.0/0"
	// The VPC's range is cut into eighths: a public and a private subnet for each of up to four zones.
	subnetBits = 3
)

type network struct {
	scope           constructs.Construct
	vpc             *string
	public, private []any
	// The security groups' ids.
	balancerGroup, hostGroup *string
	// addresses are the NAT gateways'.
	addresses []string
}

func (d deployment) network() network {
	n := network{scope: d.scope("Network")}
	vpc := awsec2.NewCfnVPC(n.scope, new("Vpc"), &awsec2.CfnVPCProps{
		CidrBlock: &d.Network.CIDR, EnableDnsSupport: true, EnableDnsHostnames: true,
		Tags: &[]*awscdk.CfnTag{{Key: new("Name"), Value: &d.Name}},
	})
	suppress(vpc, "VPC7", "A flow log names the host and not the sandbox; hostd reports egress for each sandbox.")
	n.vpc = vpc.Ref()
	awscdk.Validations_Of(n.scope).Acknowledge(&awscdk.Acknowledgment{
		Id: new("CloudFormation-Validate::W3010"), Reason: new("The zones are a setting, since not every zone has every instance type."),
	})

	internet := awsec2.NewCfnInternetGateway(n.scope, new("Internet"), nil)
	attachment := awsec2.NewCfnVPCGatewayAttachment(n.scope, new("Attachment"), &awsec2.CfnVPCGatewayAttachmentProps{
		VpcId: n.vpc, InternetGatewayId: internet.Ref(),
	})
	publicRoutes := awsec2.NewCfnRouteTable(n.scope, new("PublicRoutes"), &awsec2.CfnRouteTableProps{VpcId: n.vpc}).Ref()
	wayOut := awsec2.NewCfnRoute(n.scope, new("PublicDefault"), &awsec2.CfnRouteProps{
		RouteTableId: publicRoutes, DestinationCidrBlock: new(anywhere), GatewayId: internet.Ref(),
	})
	wayOut.Node().AddDependency(attachment)

	var gateways []*string
	var privateRoutes []any
	for i, name := range d.Network.Zones {
		zone := constructs.NewConstruct(n.scope, &name)
		subnet := func(id string, eighth int, routes *string) *string {
			made := awsec2.NewCfnSubnet(zone, &id, &awsec2.CfnSubnetProps{VpcId: n.vpc, AvailabilityZone: &name, CidrBlock: new(d.subnetRange(eighth))})
			awsec2.NewCfnSubnetRouteTableAssociation(zone, new(id+"Association"), &awsec2.CfnSubnetRouteTableAssociationProps{
				SubnetId: made.Ref(), RouteTableId: routes,
			})
			return made.Ref()
		}
		routes := awsec2.NewCfnRouteTable(zone, new("Routes"), &awsec2.CfnRouteTableProps{VpcId: n.vpc}).Ref()
		privateRoutes = append(privateRoutes, routes)
		n.public = append(n.public, subnet("Public", 2*i, publicRoutes))
		n.private = append(n.private, subnet("Private", 2*i+1, routes))
		if i < d.Network.NATGateways {
			address := awsec2.NewCfnEIP(zone, new("Address"), &awsec2.CfnEIPProps{Domain: new("vpc")})
			address.Node().AddDependency(wayOut)
			n.addresses = append(n.addresses, *address.Ref())
			gateways = append(gateways, awsec2.NewCfnNatGateway(zone, new("Nat"), &awsec2.CfnNatGatewayProps{
				SubnetId: n.public[i], AllocationId: address.AttrAllocationId(),
			}).Ref())
		}
		awsec2.NewCfnRoute(zone, new("Default"), &awsec2.CfnRouteProps{
			RouteTableId: routes, DestinationCidrBlock: new(anywhere), NatGatewayId: gateways[i%len(gateways)],
		})
	}
	// Snapshots would otherwise pay the NAT gateway's price for each byte.
	for _, service := range []string{"s3", "dynamodb"} {
		awsec2.NewCfnVPCEndpoint(n.scope, &service, &awsec2.CfnVPCEndpointProps{
			VpcId: n.vpc, VpcEndpointType: new("Gateway"), ServiceName: new("com.amazonaws." + d.Region + "." + service), RouteTableIds: &privateRoutes,
		})
	}
	n.addSecurityGroups(d.Network.CIDR)
	return n
}

func (d deployment) subnetRange(eighth int) string {
	whole, _ := netip.ParsePrefix(d.Network.CIDR) // The settings are valid.
	bits, address := whole.Bits()+subnetBits, whole.Addr().As4()
	binary.BigEndian.PutUint32(address[:], binary.BigEndian.Uint32(address[:])+uint32(eighth)<<(32-bits))
	return netip.PrefixFrom(netip.AddrFrom4(address), bits).String()
}

func (n *network) addSecurityGroups(cidr string) {
	https, port := jsii.Number(443), jsii.Number(hostboot.Port)
	balancer := awsec2.NewCfnSecurityGroup(n.scope, new("Balancer"), &awsec2.CfnSecurityGroupProps{
		VpcId: n.vpc, GroupDescription: new("The load balancer: HTTPS in, hostd out"),
		SecurityGroupIngress: []any{&awsec2.CfnSecurityGroup_IngressProperty{IpProtocol: new("tcp"), FromPort: https, ToPort: https, CidrIp: new(anywhere)}},
		SecurityGroupEgress:  []any{&awsec2.CfnSecurityGroup_EgressProperty{IpProtocol: new("tcp"), FromPort: port, ToPort: port, CidrIp: &cidr}},
	})
	suppress(balancer, "EC23", "The data plane is a public HTTPS service; hostd checks each request's credential.")
	n.balancerGroup = balancer.AttrGroupId()

	n.hostGroup = awsec2.NewCfnSecurityGroup(n.scope, new("Hosts"), &awsec2.CfnSecurityGroupProps{
		VpcId: n.vpc, GroupDescription: new("The hosts: hostd in, anything out"),
		// hostd dials for the sandboxes, on whatever ports their policies allow.
		SecurityGroupEgress: []any{&awsec2.CfnSecurityGroup_EgressProperty{IpProtocol: new("-1"), CidrIp: new(anywhere)}},
	}).AttrGroupId()
	admit := func(id string, source *string) {
		awsec2.NewCfnSecurityGroupIngress(n.scope, &id, &awsec2.CfnSecurityGroupIngressProps{
			GroupId: n.hostGroup, SourceSecurityGroupId: source, IpProtocol: new("tcp"), FromPort: port, ToPort: port,
		})
	}
	admit("FromBalancer", n.balancerGroup)
	admit("FromHosts", n.hostGroup)
}
