package main

import (
	"strings"
	"testing"
)

const template = `{"Resources": {
	"Function": {"Properties": {"Environment": {"Variables": {"SANDBAR_NAME": "box", "SANDBAR_BUCKET": "box-data",
		"SANDBAR_DISPATCH_QUEUE_URL": "https://sqs.eu-west-1.amazonaws.com/111122223333/box-dispatch"}}}},
	"Role": {"Properties": {"Policies": [{"PolicyName": "api", "PolicyDocument": {"Statement": [
		{"Effect": "Allow", "Action": ["s3:GetObject", "s3:PutObject"], "Resource": ["arn:aws:s3:::box-data/*/uploads/*"]}]}}]}}}}`

func TestProof(t *testing.T) {
	deployed, err := readDeployment([]byte(template))
	if err != nil {
		t.Fatal(err)
	}
	get, put := call{"api", "s3:GetObject", "{name}/a/uploads/b"}, reason{"api", "s3:PutObject", "why"}
	for _, tt := range []struct {
		calls   []call
		reasons []reason
		want    string
	}{
		{[]call{get}, []reason{put}, ""},
		{[]call{get, {"api", "s3:GetObject", "{name}/a/packs/b"}}, []reason{put}, "denied s3:GetObject on arn:aws:s3:::box-data/a/packs/b"},
		{[]call{get, {"api", "s3:DeleteObject", get.resource}}, []reason{put}, "denied s3:DeleteObject"},
		{[]call{get}, nil, "granted s3:PutObject and no test used it"},
		{[]call{get}, []reason{put, {"api", "s3:ListBucket", "why"}}, "remove its reason"},
		{[]call{get, {"stranger", get.action, get.resource}}, []reason{put}, "has no role"},
	} {
		problems := prove(deployed, tt.calls, tt.reasons)
		if len(problems) != min(len(tt.want), 1) || !strings.Contains(strings.Join(problems, ""), tt.want) {
			t.Errorf("got %q, want %q", problems, tt.want)
		}
	}
}

func TestPoliciesItCannotJudgeAreRefused(t *testing.T) {
	for old, other := range map[string]string{
		`"Allow"`: `"Deny"`, `"s3:GetObject"`: `"s3:Get*"`, `"Effect"`: `"Condition": {}, "Effect"`, `"Policies"`: `"ManagedPolicyArns": ["a"], "Policies"`,
	} {
		if _, err := readDeployment([]byte(strings.Replace(template, old, other, 1))); err == nil {
			t.Errorf("accepted a policy with %s", other)
		}
	}
}

func TestNoRecordsIsAFailure(t *testing.T) {
	if _, err := readCalls(t.TempDir()); err == nil || !strings.Contains(err.Error(), "no recorded calls") {
		t.Errorf("got %v", err)
	}
}
