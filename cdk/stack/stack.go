// Package stack describes one deployment as a CloudFormation stack.
//
// Most resources have fixed names, and ARNs are written out. That lets the
// hosts' group depend on the scaler that manages it, and a later stack take up
// the table and bucket that an earlier one kept.
package stack

import (
	"fmt"
	"strings"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslogs"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"

	"sandbar/cdk/config"
)

// Functions are the Lambda functions, named as in lambdas/.
var Functions = []string{"api", "dispatcher", "reconciler", "scaler"}

// Artifacts locates the built programs.
type Artifacts struct {
	// FunctionsDir holds NAME/bootstrap for each of Functions.
	FunctionsDir string
	// Bundle is the file that hostboot.WriteBundle made.
	Bundle, BundleSHA256 string
}

type deployment struct {
	config.Settings
	stack     awscdk.Stack
	artifacts Artifacts
}

// New adds the deployment's stack to app.
func New(app constructs.Construct, set config.Settings, artifacts Artifacts) awscdk.Stack {
	d := deployment{Settings: set, artifacts: artifacts, stack: awscdk.NewStack(app, &set.Name, &awscdk.StackProps{
		Description: new("Sandbar: Linux microVMs for AI agents"),
		Env:         &awscdk.Environment{Account: &set.Account, Region: &set.Region},
		Tags:        &map[string]*string{"sandbar:deployment": &set.Name},
	})}
	d.refusePlaceholders()

	data := d.data()
	network := d.network()
	functions := d.functions(data)
	certificate := d.certificate()
	api := d.gateway(functions.byName["api"], certificate)
	balancer := d.balancer(network, certificate)
	// CloudFormation deletes the group first, and waits for it. So at teardown
	// the hosts still have all that they need to suspend their sandboxes.
	hostLogs := d.hosts(network, balancer, data.scope, network.scope, functions.scope, balancer.scope)
	d.monitoring(api, balancer, hostLogs)

	d.output("ApiUrl", "SANDBAR_URL and E2B_API_URL", "https://"+d.APIHost())
	d.output("DataUrl", "SANDBAR_DATA_URL", "https://"+d.DataHost())
	d.output("EgressAddresses", "Where sandboxes' traffic comes from", strings.Join(network.addresses, ","))
	d.output("BootstrapCommand", "Prints the first keys", fmt.Sprintf(
		"sandbar bootstrap --region %s --table %s --url https://%s --data-url https://%s --domain %s",
		d.Region, d.TableName(), d.APIHost(), d.DataHost(), d.Domain))
	return d.stack
}

// refusePlaceholders has CloudFormation reject the template before it makes
// anything. The app cannot: the CDK CLI does not tell it a deploy from a synth.
func (d deployment) refusePlaceholders() {
	names := d.Placeholders()
	if len(names) == 0 {
		return
	}
	advice := "Replace the placeholders in cdk.json before deploying: " + strings.Join(names, ", ")
	awscdk.Annotations_Of(d.stack).AddWarningV2(new("sandbar:placeholders"), &advice, nil)
	state := awscdk.NewCfnParameter(d.stack, new("Settings"), &awscdk.CfnParameterProps{Default: "placeholders"})
	awscdk.NewCfnRule(d.stack, new("NoPlaceholders"), &awscdk.CfnRuleProps{Assertions: &[]*awscdk.CfnRuleAssertion{{
		Assert:            awscdk.Fn_ConditionNot(awscdk.Fn_ConditionEquals(state.ValueAsString(), "placeholders")),
		AssertDescription: &advice,
	}}})
}

func (d deployment) scope(id string) constructs.Construct {
	return constructs.NewConstruct(d.stack, &id)
}

func (d deployment) output(id, description, value string) {
	awscdk.NewCfnOutput(d.stack, &id, &awscdk.CfnOutputProps{Description: &description, Value: &value})
}

func (d deployment) arn(service, resource string) string {
	return fmt.Sprintf("arn:aws:%s:%s:%s:%s", service, d.Region, d.Account, resource)
}

func (d deployment) logGroupName(component string) string {
	return "/sandbar/" + d.Name + "/" + component
}

func (d deployment) logGroup(scope constructs.Construct, component string) awslogs.CfnLogGroup {
	return awslogs.NewCfnLogGroup(scope, new(component+"Logs"), &awslogs.CfnLogGroupProps{
		LogGroupName: new(d.logGroupName(component)), RetentionInDays: jsii.Number(d.LogRetentionDays),
	})
}

// suppress tells cdk-nag why one rule does not apply to a resource.
func suppress(resource awscdk.CfnResource, rule, reason string) {
	resource.AddMetadata(new("cdk_nag"), map[string]any{
		"rules_to_suppress": []any{map[string]any{"id": "AwsSolutions-" + rule, "reason": reason}},
	})
}

// underlying returns the CloudFormation resource of a higher-level construct.
func underlying(construct constructs.IConstruct) awscdk.CfnResource {
	return construct.Node().DefaultChild().(awscdk.CfnResource)
}
