package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
)

// statement is the part of IAM's language that the stack uses. Anything else,
// such as a Deny or a Condition, is refused rather than misjudged.
type statement struct {
	Effect           string
	Action, Resource []string

	resources *regexp.Regexp
}

// deployment is what a template says of roles and names.
type deployment struct {
	roles                                map[string][]statement
	name, region, account, table, bucket string
}

type resource struct {
	Type       string
	Properties struct {
		ManagedPolicyArns []any
		Policies          []struct {
			PolicyName     string
			PolicyDocument struct{ Statement json.RawMessage }
		}
		Environment struct{ Variables map[string]string }
	}
}

var queueURL = regexp.MustCompile(`^https://sqs\.([^.]+)\.amazonaws\.com/(\d+)/`)

func readDeployment(text []byte) (deployment, error) {
	d := deployment{roles: map[string][]statement{}}
	var template struct{ Resources map[string]resource }
	if err := json.Unmarshal(text, &template); err != nil {
		return d, err
	}
	for id, r := range template.Resources {
		if strings.HasSuffix(r.Type, "Policy") && strings.HasPrefix(r.Type, "AWS::IAM::") || len(r.Properties.ManagedPolicyArns) > 0 {
			return d, fmt.Errorf("%s grants something outside a role's inline policy", id)
		}
		// Each role's one policy is named for its component.
		for _, policy := range r.Properties.Policies {
			statements, err := readStatements(policy.PolicyDocument.Statement)
			if err != nil {
				return d, fmt.Errorf("%s: %w", id, err)
			}
			d.roles[policy.PolicyName] = statements
		}
		// The names that the programs will use, which the policies must agree with.
		variables := r.Properties.Environment.Variables
		if place := queueURL.FindStringSubmatch(variables["SANDBAR_DISPATCH_QUEUE_URL"]); place != nil {
			d.name, d.table, d.bucket = variables["SANDBAR_NAME"], variables["SANDBAR_TABLE"], variables["SANDBAR_BUCKET"]
			d.region, d.account = place[1], place[2]
		}
	}
	if d.name == "" {
		return d, errors.New("no function's environment names the deployment")
	}
	return d, nil
}

func readStatements(text []byte) (statements []statement, _ error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&statements); err != nil {
		return nil, err
	}
	for i, s := range statements {
		if s.Effect != "Allow" || strings.ContainsAny(strings.Join(s.Action, ""), "*?") {
			return nil, fmt.Errorf("cannot judge %s of %v: only Allow with whole action names", s.Effect, s.Action)
		}
		var patterns []string
		for _, pattern := range s.Resource {
			patterns = append(patterns, strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*"))
		}
		statements[i].resources = regexp.MustCompile("^(" + strings.Join(patterns, "|") + ")$")
	}
	return statements, nil
}

func allows(statements []statement, action, arn string) bool {
	return slices.ContainsFunc(statements, func(s statement) bool { return slices.Contains(s.Action, action) && s.resources.MatchString(arn) })
}

// arn is what IAM would check if the deployment made the call.
func (d deployment) arn(c call) string {
	service, _, _ := strings.Cut(c.action, ":")
	prefix := "arn:aws:" + service + ":" + d.region + ":" + d.account + ":"
	named := func(name string) string { return strings.ReplaceAll(c.resource, "{name}", name) }
	switch {
	case service == "dynamodb":
		return prefix + "table/" + named(d.table)
	case service == "s3":
		return "arn:aws:s3:::" + named(d.bucket)
	case service == "sqs":
		return prefix + named(d.name)
	case service == "secretsmanager":
		if given, err := arn.Parse(named(d.name)); err == nil {
			return prefix + given.Resource
		}
		return prefix + "secret:" + named(d.name) + "-Random"
	case service == "autoscaling" && !strings.HasPrefix(c.action, "autoscaling:Describe"):
		// A call that names only an instance is checked against that instance's group.
		return prefix + "autoScalingGroup:id:autoScalingGroupName/" + cmp.Or(named(d.name), d.name+"-hosts")
	}
	return "*"
}
