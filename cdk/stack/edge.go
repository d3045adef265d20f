package stack

import (
	"github.com/aws/aws-cdk-go/awscdk/v2/awsapigatewayv2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awscertificatemanager"
	elb "github.com/aws/aws-cdk-go/awscdk/v2/awselasticloadbalancingv2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsroute53"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"

	"sandbar/internal/hostboot"
)

// accessLog leaves out the path and query, which may hold file names and signatures.
const accessLog = `{"request_id":"$context.requestId","time":"$context.requestTime","ip":"$context.identity.sourceIp",` +
	`"method":"$context.httpMethod","status":"$context.status","bytes":"$context.responseLength",` +
	`"took_ms":"$context.responseLatency","error":"$context.integrationErrorMessage"}`

// certificate returns the ARN of one that covers the API, the data plane and every port.
func (d deployment) certificate() *string {
	wildcard := new("*." + d.Domain)
	return awscertificatemanager.NewCfnCertificate(d.stack, new("Certificate"), &awscertificatemanager.CfnCertificateProps{
		DomainName: wildcard, ValidationMethod: new("DNS"),
		DomainValidationOptions: []any{&awscertificatemanager.CfnCertificate_DomainValidationOptionProperty{
			DomainName: wildcard, HostedZoneId: &d.HostedZoneID,
		}},
	}).Ref()
}

func (d deployment) alias(scope constructs.Construct, name string, target, targetZone *string) {
	awsroute53.NewCfnRecordSet(scope, new("Record"), &awsroute53.CfnRecordSetProps{
		HostedZoneId: &d.HostedZoneID, Name: new(name + "."), Type: new("A"),
		AliasTarget: &awsroute53.CfnRecordSet_AliasTargetProperty{DnsName: target, HostedZoneId: targetZone},
	})
}

// gateway returns the API's id.
func (d deployment) gateway(function awslambda.CfnFunction, certificate *string) *string {
	scope := d.scope("Gateway")
	api := awsapigatewayv2.NewCfnApi(scope, new("Api"), &awsapigatewayv2.CfnApiProps{
		Name: &d.Name, ProtocolType: new("HTTP"), DisableExecuteApiEndpoint: true,
	}).Ref()
	integration := awsapigatewayv2.NewCfnIntegration(scope, new("Integration"), &awsapigatewayv2.CfnIntegrationProps{
		ApiId: api, IntegrationType: new("AWS_PROXY"), IntegrationUri: function.AttrArn(), PayloadFormatVersion: new("2.0"),
	}).Ref()
	awslambda.NewCfnPermission(scope, new("Permission"), &awslambda.CfnPermissionProps{
		FunctionName: function.Ref(), Action: new("lambda:InvokeFunction"),
		Principal: new("apigateway.amazonaws.com"), SourceArn: new(d.arn("execute-api", *api+"/*")),
	})
	// API Gateway cannot express a path such as {id}:pause, so the function routes.
	for _, route := range [][2]string{{"Root", "ANY /"}, {"Paths", "ANY /{proxy+}"}} {
		suppress(awsapigatewayv2.NewCfnRoute(scope, &route[0], &awsapigatewayv2.CfnRouteProps{
			ApiId: api, RouteKey: &route[1], Target: new("integrations/" + *integration),
		}), "APIG4", "The function checks each request's key, and answers in the caller's dialect.")
	}
	stage := awsapigatewayv2.NewCfnStage(scope, new("Stage"), &awsapigatewayv2.CfnStageProps{
		ApiId: api, StageName: new("$default"), AutoDeploy: true,
		DefaultRouteSettings: &awsapigatewayv2.CfnStage_RouteSettingsProperty{
			ThrottlingRateLimit: jsii.Number(d.API.RequestsPerSecond), ThrottlingBurstLimit: jsii.Number(d.API.Burst),
		},
		AccessLogSettings: &awsapigatewayv2.CfnStage_AccessLogSettingsProperty{
			DestinationArn: d.logGroup(scope, "gateway").AttrArn(), Format: new(accessLog),
		},
	})
	domain := awsapigatewayv2.NewCfnDomainName(scope, new("Domain"), &awsapigatewayv2.CfnDomainNameProps{
		DomainName: new(d.APIHost()),
		DomainNameConfigurations: []any{&awsapigatewayv2.CfnDomainName_DomainNameConfigurationProperty{
			CertificateArn: certificate, EndpointType: new("REGIONAL"), SecurityPolicy: new("TLS_1_2"),
		}},
	})
	awsapigatewayv2.NewCfnApiMapping(scope, new("Mapping"), &awsapigatewayv2.CfnApiMappingProps{ApiId: api, DomainName: domain.Ref(), Stage: stage.Ref()})
	d.alias(scope, d.APIHost(), domain.AttrRegionalDomainName(), domain.AttrRegionalHostedZoneId())
	return api
}

type balancer struct {
	scope   constructs.Construct
	front   elb.CfnLoadBalancer
	targets elb.CfnTargetGroup
}

func (d deployment) balancer(n network, certificate *string) balancer {
	b := balancer{scope: d.scope("Balancer")}
	b.scope.Node().AddDependency(n.scope)
	b.front = elb.NewCfnLoadBalancer(b.scope, new("Front"), &elb.CfnLoadBalancerProps{
		Type: new("application"), Scheme: new("internet-facing"), Subnets: &n.public, SecurityGroups: &[]any{n.balancerGroup},
		LoadBalancerAttributes: []any{
			// Above the longest silence of a stream, and below hostd's own idle timeout.
			&elb.CfnLoadBalancer_LoadBalancerAttributeProperty{Key: new("idle_timeout.timeout_seconds"), Value: new("300")},
			&elb.CfnLoadBalancer_LoadBalancerAttributeProperty{Key: new("routing.http.preserve_host_header.enabled"), Value: new("true")},
		},
	})
	suppress(b.front, "ELB2", "These logs hold whole URLs, with file names and signed links; hostd logs each request without them.")
	b.targets = elb.NewCfnTargetGroup(b.scope, new("Targets"), &elb.CfnTargetGroupProps{
		VpcId: n.vpc, TargetType: new("instance"), Port: jsii.Number(hostboot.Port),
		// A WebSocket is an HTTP/1.1 upgrade.
		Protocol: new("HTTP"), ProtocolVersion: new("HTTP1"),
		HealthCheckPath: new("/readyz"), HealthCheckIntervalSeconds: jsii.Number(10), HealthCheckTimeoutSeconds: jsii.Number(5),
		HealthyThresholdCount: jsii.Number(2), UnhealthyThresholdCount: jsii.Number(2),
		TargetGroupAttributes: []any{
			// A host's drain starts only after this; streams resume through another host.
			&elb.CfnTargetGroup_TargetGroupAttributeProperty{Key: new("deregistration_delay.timeout_seconds"), Value: new("60")},
		},
	})
	elb.NewCfnListener(b.scope, new("Https"), &elb.CfnListenerProps{
		LoadBalancerArn: b.front.Ref(), Protocol: new("HTTPS"), Port: jsii.Number(443), SslPolicy: new("ELBSecurityPolicy-TLS13-1-2-2021-06"),
		Certificates:   []any{&elb.CfnListener_CertificateProperty{CertificateArn: certificate}},
		DefaultActions: []any{&elb.CfnListener_ActionProperty{Type: new("forward"), TargetGroupArn: b.targets.Ref()}},
	})
	d.alias(b.scope, "*."+d.Domain, b.front.AttrDnsName(), b.front.AttrCanonicalHostedZoneId())
	return b
}
