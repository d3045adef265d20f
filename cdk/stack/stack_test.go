package stack_test

import (
	"fmt"
	"net/netip"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestCdkNagIsClean(t *testing.T) {
	both(t, func(t *testing.T, m template) {
		for _, finding := range m.findings {
			if !strings.Contains(finding, "Replace the placeholders") {
				t.Error(finding)
			}
		}
	})
}

func TestCfnLintIsClean(t *testing.T) {
	// W3005 is a DependsOn that a reference implies, which the CDK writes for whole groups of resources.
	// W3010 is a named zone: they are a setting, since not every zone has every instance type.
	output, err := exec.Command("cfn-lint", "--ignore-checks", "W3005", "W3010", "--", metal.path, nested.path).CombinedOutput()
	if err != nil {
		t.Errorf("cfn-lint, which `make test-cdk` installs: %v\n%s", err, output)
	}
}

func TestCloudFormationWouldRefusePlaceholders(t *testing.T) {
	if rule := fmt.Sprint(metal.Rules["NoPlaceholders"]); !strings.Contains(rule, "account, domain, hostedZoneId") {
		t.Errorf("the shipped settings have the rule %s", rule)
	}
	if nested.Rules["NoPlaceholders"] != nil {
		t.Error("real settings are refused too")
	}
}

func TestHostsFitTheirType(t *testing.T) {
	both(t, func(t *testing.T, m template) {
		launch := m.only(t, "EC2::LaunchTemplate")
		launch.expect(t, map[string]string{
			"LaunchTemplateData.InstanceType":                            m.settings.Hosts.InstanceType,
			"LaunchTemplateData.MetadataOptions.HttpTokens":              "required",
			"LaunchTemplateData.MetadataOptions.HttpPutResponseHopLimit": "1",
			"LaunchTemplateData.KeyName":                                 "<nil>",
		})
		if script := launch.text("LaunchTemplateData.UserData.Fn::Base64"); len(script) > 16<<10 || !strings.Contains(script, m.only(t, "SSM::Parameter").text("Name")) {
			t.Errorf("the user data, of %d bytes, must fit 16 KiB and name the release", len(script))
		}
	})
	const virtualization, volume = "LaunchTemplateData.CpuOptions.NestedVirtualization", "LaunchTemplateData.BlockDeviceMappings.1.Ebs.VolumeSize"
	metal.only(t, "EC2::LaunchTemplate").expect(t, map[string]string{virtualization: "<nil>", volume: "<nil>"})
	nested.only(t, "EC2::LaunchTemplate").expect(t, map[string]string{virtualization: "enabled", volume: "150"})
}

func TestNewHostdChangesOnlyTheRelease(t *testing.T) {
	var changed []string
	for id, r := range upgraded.Resources {
		if !reflect.DeepEqual(r, nested.Resources[id]) {
			changed = append(changed, r.Type)
		}
	}
	if !slices.Equal(changed, []string{"AWS::SSM::Parameter"}) {
		t.Errorf("it changes %v", changed)
	}
	if group := nested.only(t, "AutoScaling::AutoScalingGroup"); group.UpdatePolicy != nil || group.at("DesiredCapacity") != nil {
		t.Error("a deploy could replace hosts or resize the group")
	}
}

func TestRefreshEndsAHostOnlyForOneThatWorks(t *testing.T) {
	metal.only(t, "AutoScaling::AutoScalingGroup").expect(t, map[string]string{
		"LifecycleHookSpecificationList.1.LifecycleTransition": "autoscaling:EC2_INSTANCE_LAUNCHING",
		"LifecycleHookSpecificationList.1.DefaultResult":       "ABANDON",
		"InstanceMaintenancePolicy.MinHealthyPercentage":       "100",
		"InstanceMaintenancePolicy.MaxHealthyPercentage":       "110",
	})
	metal.only(t, "EC2::LaunchTemplate").expect(t, map[string]string{"LaunchTemplateData.ImageId": "HostImage"})
	nested.only(t, "EC2::LaunchTemplate").expect(t, map[string]string{"LaunchTemplateData.ImageId": "ami-0123456789abcdef0"})
}

func TestOnlyTheDispatcherMayLoopAndItsCallsAreBounded(t *testing.T) {
	mapping := metal.only(t, "Lambda::EventSourceMapping")
	mapping.expect(t, map[string]string{"ScalingConfig.MaximumConcurrency": "5"})
	for id, function := range metal.all("Lambda::Function") {
		if (function.at("RecursiveLoop") == "Allow") != (id == mapping.text("FunctionName")) {
			t.Errorf("%s has RecursiveLoop %v", id, function.at("RecursiveLoop"))
		}
	}
}

func TestTeardownDrainsHostsAndKeepsData(t *testing.T) {
	both(t, func(t *testing.T, m template) {
		group := m.only(t, "AutoScaling::AutoScalingGroup")
		group.expect(t, map[string]string{"LifecycleHookSpecificationList.0.LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"})
		needed := []string{"Lambda::", "Events::", "SQS::", "EC2::Route", "EC2::Subnet", "EC2::VPC", "EC2::SecurityGroup", "Custom::HostQueues"}
		for id, r := range m.Resources {
			isNeeded := slices.ContainsFunc(needed, func(kind string) bool { return strings.Contains(r.Type, kind) })
			if isNeeded && r.at("Principal") != "apigateway.amazonaws.com" && !slices.Contains(group.DependsOn, id) {
				t.Errorf("%s could be deleted while hosts drain", id)
			}
			if isData := r.Type == "AWS::DynamoDB::Table" || r.Type == "AWS::S3::Bucket"; isData != (r.DeletionPolicy == "Retain") {
				t.Errorf("%s has the deletion policy %q", id, r.DeletionPolicy)
			}
		}
	})
}

func TestHostsArePrivate(t *testing.T) {
	both(t, func(t *testing.T, m template) {
		vpc := netip.MustParsePrefix(m.settings.Network.CIDR)
		var ranges []netip.Prefix
		for id, subnet := range m.all("EC2::Subnet") {
			block := netip.MustParsePrefix(subnet.text("CidrBlock"))
			if !vpc.Contains(block.Addr()) || slices.ContainsFunc(ranges, block.Overlaps) {
				t.Errorf("%s is %s, outside %s or overlapping %v", id, block, vpc, ranges)
			}
			ranges = append(ranges, block)
		}
		throughNAT := map[string]bool{}
		for _, route := range m.all("EC2::Route") {
			for _, association := range m.all("EC2::SubnetRouteTableAssociation") {
				if route.at("NatGatewayId") != nil && association.text("RouteTableId") == route.text("RouteTableId") {
					throughNAT[association.text("SubnetId")] = true
				}
			}
		}
		for _, subnet := range m.only(t, "AutoScaling::AutoScalingGroup").at("VPCZoneIdentifier").([]any) {
			if !throughNAT[flatten(subnet)] {
				t.Errorf("hosts run in %s, which has no route through NAT", flatten(subnet))
			}
		}
		if got := len(m.all("EC2::EIP")); got != m.settings.Network.NATGateways {
			t.Errorf("got %d addresses", got)
		}
		m.only(t, "ElasticLoadBalancingV2::Listener").expect(t, map[string]string{"Protocol": "HTTPS"})
		m.only(t, "CertificateManager::Certificate").expect(t, map[string]string{"DomainName": "*." + m.settings.Domain})
	})
}
