package stack

import (
	"slices"
	"strings"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/constructs-go/constructs/v10"

	"sandbar/internal/queue"
	"sandbar/internal/secrets"
	"sandbar/internal/snapshot"
	"sandbar/internal/store"
)

// grant allows each of some actions on each of some resources.
type grant struct {
	actions, resources []string
}

// allow takes the actions as words.
func allow(service, actions string, resources ...string) grant {
	g := grant{resources: resources}
	for action := range strings.FieldsSeq(actions) {
		g.actions = append(g.actions, service+":"+action)
	}
	return g
}

// grants returns what a component may do. `make test-iam` holds it to what the
// component does in the integration tests.
func (d deployment) grants(component string) []grant {
	var (
		table       = d.arn("dynamodb", "table/"+d.TableName())
		index       = table + "/index/" + store.DueIndex
		dispatch    = d.arn("sqs", d.QueueName())
		hostQueues  = d.arn("sqs", queue.HostQueueName(d.Name, "*"))
		bucket      = "arn:aws:s3:::" + d.BucketName()
		objects     = bucket + "/" + snapshot.Prefix + "*"
		orgSecrets  = d.arn("secretsmanager", "secret:"+secrets.Prefix(d.Name, "*")+"*")
		authorities = d.arn("secretsmanager", "secret:"+d.Name+"/authorities/*")
		group       = d.arn("autoscaling", "autoScalingGroup:*:autoScalingGroupName/"+d.GroupName())
	)
	// IAM checks a transaction as the single actions in it.
	controlPlane := []grant{
		allow("dynamodb", "GetItem BatchGetItem PutItem UpdateItem DeleteItem ConditionCheckItem", table),
		allow("dynamodb", "Query", table, index),
		allow("sqs", "SendMessage", dispatch, hostQueues),
	}
	// Without this a reader is told 403, not 404, of an object that is absent.
	list := allow("s3", "ListBucket", bucket)
	setSecrets := allow("secretsmanager", "CreateSecret PutSecretValue DeleteSecret", orgSecrets)

	switch component {
	case "api":
		// A client's upload carries this role's signature.
		return append(controlPlane, list, setSecrets, allow("s3", "GetObject PutObject", objects+"/uploads/*"))
	case "dispatcher":
		// It makes disk-only snapshots of suspended sandboxes.
		return append(controlPlane, list,
			allow("s3", "GetObject PutObject", objects+"/manifests/*", objects+"/packs/*"),
			allow("sqs", "ReceiveMessage DeleteMessage GetQueueAttributes", dispatch))
	case "reconciler":
		return append(controlPlane, list,
			allow("s3", "GetObject DeleteObject", objects),
			allow("s3", "PutObject", objects+"/sweeps/*", objects+"/ledger/*"),
			allow("sqs", "DeleteQueue", hostQueues))
	case "scaler":
		return []grant{
			allow("dynamodb", "GetItem PutItem", table),
			allow("dynamodb", "Query", table, index),
			allow("sqs", "SendMessage DeleteQueue", hostQueues),
			allow("sqs", "ListQueues", d.arn("sqs", "*")),
			allow("autoscaling", "DescribeAutoScalingGroups", "*"),
			allow("autoscaling", "SetDesiredCapacity TerminateInstanceInAutoScalingGroup RecordLifecycleActionHeartbeat CompleteLifecycleAction", group),
		}
	default: // hostd, which serves the whole API too
		return append(controlPlane, list, setSecrets,
			allow("s3", "GetObject PutObject", objects),
			allow("sqs", "CreateQueue ReceiveMessage DeleteMessage", hostQueues),
			allow("secretsmanager", "CreateSecret", authorities),
			allow("secretsmanager", "GetSecretValue", orgSecrets, authorities))
	}
}

// registryGrants let builds read the repositories that the settings name.
func (d deployment) registryGrants() []grant {
	if len(d.ECRRepositories) == 0 {
		return nil
	}
	var repositories []string
	for _, name := range d.ECRRepositories {
		repositories = append(repositories, "arn:aws:ecr:*:"+d.Account+":repository/"+name)
	}
	return []grant{allow("ecr", "GetAuthorizationToken", "*"), allow("ecr", "BatchGetImage GetDownloadUrlForLayer", repositories...)}
}

// role keeps its policy inline, so that nothing can start before it is allowed to work.
func (d deployment) role(scope constructs.Construct, component, service string, more ...grant) awsiam.CfnRole {
	logs := allow("logs", "CreateLogStream PutLogEvents", d.arn("logs", "log-group:"+d.logGroupName(component)+":*"))
	var statements []any
	for _, g := range slices.Concat(d.grants(component), more, []grant{logs}) {
		statements = append(statements, map[string]any{"Effect": "Allow", "Action": g.actions, "Resource": g.resources})
	}
	role := awsiam.NewCfnRole(scope, new(component+"Role"), &awsiam.CfnRoleProps{
		AssumeRolePolicyDocument: policy(map[string]any{
			"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": map[string]any{"Service": service + ".amazonaws.com"},
		}),
		Policies: []any{&awsiam.CfnRole_PolicyProperty{PolicyName: &component, PolicyDocument: policy(statements...)}},
		Tags:     &[]*awscdk.CfnTag{{Key: new("sandbar:component"), Value: &component}},
	})
	suppress(role, "IAM5", "No action is a wildcard. Queues, objects, secrets and log streams are made at run time, "+
		"below the deployment's own prefixes; listing queues, describing groups and ECR's token take no narrower resource.")
	return role
}

func policy(statements ...any) map[string]any {
	return map[string]any{"Version": "2012-10-17", "Statement": statements}
}
