package main

import "strings"

// use is a component's use of an action.
type use struct{ component, action string }

// reason says why some components, given as words, have some actions that the tests may not show.
type reason struct{ components, actions, why string }

func (r reason) uses() []use {
	var uses []use
	for component := range strings.FieldsSeq(r.components) {
		for action := range strings.FieldsSeq(r.actions) {
			uses = append(uses, use{component, action})
		}
	}
	return uses
}

// undeployed are callers that have no role: tests, benchmarks, and the local stack as it makes its table, bucket and queue.
var undeployed = []string{"test", "bare", "local"}

var explained = []reason{
	{"api dispatcher reconciler scaler hostd", "logs:CreateLogStream logs:PutLogEvents", "Lambda and hostboot send the logs, which locally go to files"},
	{"dispatcher", "sqs:GetQueueAttributes", "Lambda's event source mapping requires it"},
	{"hostd", "ssm:GetParameter", "hostboot polls the release, and the local stack starts hostd without it"},
	{"hostd", "ecr:GetAuthorizationToken ecr:BatchGetImage ecr:GetDownloadUrlForLayer", "builds pull from ecrRepositories, and the local stack has no ECR"},
	{"dispatcher reconciler hostd", "dynamodb:ConditionCheckItem", "a transaction checks each item that it read and does not write"},
	{"dispatcher reconciler", "dynamodb:BatchGetItem dynamodb:UpdateItem dynamodb:DeleteItem",
		"giving up an operation, or deleting a sandbox that has no host, settles quota counters and removes records"},
	{"hostd", "dynamodb:BatchGetItem", "it serves the API's routes too, and a wake by traffic reads the usage counters when a quota is nearly used up"},
	{"api dispatcher hostd", "s3:ListBucket", "without it S3 answers 403, not 404, for an absent object; a host also lists sweeps before it stores a layer"},
	{"api", "s3:GetObject s3:PutObject", "it looks for a build's context, and signs the URL that uploads one"},
	{"api hostd", "secretsmanager:CreateSecret secretsmanager:PutSecretValue secretsmanager:DeleteSecret", "both origins serve E2B's secrets routes"},
	{"hostd", "secretsmanager:GetSecretValue", "the egress proxy injects secrets and signs with the organization's authority"},
	{"reconciler", "s3:GetObject s3:PutObject s3:DeleteObject", "collection reads manifests, keeps its ledger, announces a sweep and deletes, once the grace has passed"},
	{"reconciler", "sqs:DeleteQueue", "a lost host's queue goes with its record, after 20 leases"},
}
