package stack

import (
	"strconv"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsautoscaling"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsec2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/aws-cdk-go/awscdk/v2/awss3assets"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsssm"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"

	"sandbar/cdk/config"
	"sandbar/internal/hostboot"
)

const (
	rootVolumeGiB = 30
	// A suspend writes a guest's memory to the volume, which gp3's 125 MiB/s would slow.
	volumeMiBPerSecond = 500
)

func (d deployment) releaseParameter() string { return "/sandbar/" + d.Name + "/host-release" }

// hosts makes the group, which outlasts none of needs. It returns the name of the hosts' log group.
func (d deployment) hosts(n network, b balancer, needs ...constructs.IDependable) *string {
	scope := d.scope("Hosts")
	logs := d.logGroup(scope, "hostd").Ref()

	// A new hostd, or new settings, change this parameter and nothing else. The hosts poll it.
	bundle := awss3assets.NewAsset(scope, new("Bundle"), &awss3assets.AssetProps{Path: &d.artifacts.Bundle})
	release := awsssm.NewCfnParameter(scope, new("Release"), &awsssm.CfnParameterProps{
		Name: new(d.releaseParameter()), Type: new("String"), Description: new("What every host runs"),
		Value: new(hostboot.Release{
			Env: d.HostEnvironment(), LogGroup: *logs,
			Bundle: hostboot.Bundle{Bucket: *bundle.S3BucketName(), Key: *bundle.S3ObjectKey(), SHA256: d.artifacts.BundleSHA256},
		}.Encode()),
	})
	role := d.role(scope, "hostd", "ec2", append(d.registryGrants(),
		allow("ssm", "GetParameter", d.arn("ssm", "parameter"+d.releaseParameter())),
		// Any bundle, since parameter and policy do not change at one instant. Other apps' code and templates are not .gz.
		allow("s3", "GetObject", "arn:aws:s3:::"+*bundle.S3BucketName()+"/*.gz"))...)
	template := d.launchTemplate(scope, n, awsiam.NewCfnInstanceProfile(scope, new("Profile"), &awsiam.CfnInstanceProfileProps{Roles: &[]any{role.Ref()}}))

	tag := func(key, value string) *awsautoscaling.CfnAutoScalingGroup_TagPropertyProperty {
		return &awsautoscaling.CfnAutoScalingGroup_TagPropertyProperty{Key: &key, Value: &value, PropagateAtLaunch: true}
	}
	// With no desired capacity and no update policy, a deploy neither resizes the fleet nor replaces a host.
	group := awsautoscaling.NewCfnAutoScalingGroup(scope, new("Group"), &awsautoscaling.CfnAutoScalingGroupProps{
		AutoScalingGroupName: new(d.GroupName()),
		MinSize:              new(strconv.Itoa(d.Hosts.Min)),
		MaxSize:              new(strconv.Itoa(d.Hosts.Max)),
		VpcZoneIdentifier:    &n.private,
		TargetGroupArns:      &[]any{b.targets.Ref()},
		LaunchTemplate: &awsautoscaling.CfnAutoScalingGroup_LaunchTemplateSpecificationProperty{
			LaunchTemplateId: template.Ref(), Version: template.AttrLatestVersionNumber(),
		},
		// The load balancer's check fails on every host while DynamoDB does. The scaler replaces silent hosts instead.
		HealthCheckType: new("EC2"),
		// Both count from the end of the launch hook. By then the host is open, and has only to join the load balancer.
		HealthCheckGracePeriod: jsii.Number(1200),
		DefaultInstanceWarmup:  jsii.Number(300),
		InstanceMaintenancePolicy: &awsautoscaling.CfnAutoScalingGroup_InstanceMaintenancePolicyProperty{
			MinHealthyPercentage: jsii.Number(100), MaxHealthyPercentage: jsii.Number(100 + config.RefreshPercent),
		},
		// A hook that was a resource of its own would be deleted before the hosts.
		LifecycleHookSpecificationList: []any{&awsautoscaling.CfnAutoScalingGroup_LifecycleHookSpecificationProperty{
			LifecycleHookName: new(config.HookName), LifecycleTransition: new("autoscaling:EC2_INSTANCE_TERMINATING"),
			HeartbeatTimeout: jsii.Number(3600), DefaultResult: new("CONTINUE"),
		}, &awsautoscaling.CfnAutoScalingGroup_LifecycleHookSpecificationProperty{
			// To EC2 an instance with no hostd is healthy, and a refresh would end a working host for it.
			LifecycleHookName: new(config.LaunchHookName), LifecycleTransition: new("autoscaling:EC2_INSTANCE_LAUNCHING"),
			HeartbeatTimeout: jsii.Number(7200), DefaultResult: new("ABANDON"),
		}},
		Tags: &[]*awsautoscaling.CfnAutoScalingGroup_TagPropertyProperty{
			tag("Name", d.Name+"-host"), tag("sandbar:instance-type", d.Hosts.InstanceType), tag("sandbar:table", d.TableName()),
		},
	})
	group.Node().AddDependency(append(needs, release)...)
	suppress(group, "AS3", "The scaler acts on the group's events, and alarms on hosts that are missing or were replaced.")
	return logs
}

func (d deployment) launchTemplate(scope constructs.Construct, n network, profile awsiam.CfnInstanceProfile) awsec2.CfnLaunchTemplate {
	volume := func(device string, gib int, throughput *float64) any {
		return &awsec2.CfnLaunchTemplate_BlockDeviceMappingProperty{DeviceName: &device, Ebs: &awsec2.CfnLaunchTemplate_EbsProperty{
			VolumeType: new("gp3"), VolumeSize: jsii.Number(gib), Throughput: throughput, Encrypted: true, DeleteOnTermination: true,
		}}
	}
	volumes := []any{volume(hostboot.RootDevice, rootVolumeGiB, nil)}
	if !d.Instance().LocalNVMe {
		volumes = append(volumes, volume("/dev/sdf", d.Hosts.VolumeGiB, jsii.Number(volumeMiBPerSecond)))
	}
	data := &awsec2.CfnLaunchTemplate_LaunchTemplateDataProperty{
		ImageId:             d.image(),
		InstanceType:        &d.Hosts.InstanceType,
		IamInstanceProfile:  &awsec2.CfnLaunchTemplate_IamInstanceProfileProperty{Arn: profile.AttrArn()},
		SecurityGroupIds:    &[]*string{n.hostGroup},
		BlockDeviceMappings: volumes,
		UserData:            awscdk.Fn_Base64(new(hostboot.UserData(d.Region, d.releaseParameter()))),
		MetadataOptions: &awsec2.CfnLaunchTemplate_MetadataOptionsProperty{
			HttpEndpoint: new("enabled"), HttpTokens: new("required"), HttpPutResponseHopLimit: jsii.Number(1),
		},
	}
	if !d.Instance().Metal {
		data.CpuOptions = &awsec2.CfnLaunchTemplate_CpuOptionsProperty{NestedVirtualization: new("enabled")}
	}
	return awsec2.NewCfnLaunchTemplate(scope, new("Template"), &awsec2.CfnLaunchTemplateProps{LaunchTemplateData: data})
}

func (d deployment) image() *string {
	if d.Hosts.Image != "" {
		return &d.Hosts.Image
	}
	return awscdk.NewCfnParameter(d.stack, new("HostImage"), &awscdk.CfnParameterProps{
		Type: new("AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>"), Default: hostboot.ImageParameter,
		Description: new("Read at each deploy; only new hosts take a newer image"),
	}).ValueAsString()
}
