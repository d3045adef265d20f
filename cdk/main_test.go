package main

import (
	"strconv"
	"strings"
	"testing"
)

const (
	filled      = `{"account":"111122223333","region":"us-east-1","domain":"box.test","hostedZoneId":"Z1234567"}`
	placeholder = `{"account":"111122223333","region":"us-east-1","domain":"sandbox.example.com","hostedZoneId":"Z1234567"}`
	deploying   = `,"aws:cdk:bundling-stacks":["**"]`
)

func invoke(t *testing.T, context, account string) invocation {
	t.Helper()
	environ := map[string]string{"CDK_CONTEXT_JSON": `{"sandbar":` + context + `}`, "CDK_DEFAULT_ACCOUNT": account}
	given, err := readInvocation(func(name string) string { return environ[name] })
	if err != nil {
		t.Fatal(err)
	}
	return given
}

func TestWhichRunsAreChecked(t *testing.T) {
	for name, tt := range map[string]struct {
		context, account string
		want             bool
	}{
		"cdk deploy":                {filled + deploying, "111122223333", true},
		"settings from --context":   {strconv.Quote(filled) + deploying, "111122223333", true},
		"cdk destroy":               {filled + `,"aws:cdk:bundling-stacks":[]`, "111122223333", false},
		"synth with no credentials": {filled + deploying, "", false},
		"synth of placeholders":     {placeholder + deploying, "111122223333", false},
		"make deploy":               {placeholder + deploying + `,"checks":"true"`, "", true},
		"checks turned off":         {filled + deploying + `,"checks":"false"`, "111122223333", false},
	} {
		if got := invoke(t, tt.context, tt.account).wantsChecks(); got != tt.want {
			t.Errorf("%s: checked is %t, want %t", name, got, tt.want)
		}
	}
}

func TestChecksRefuseBeforeCallingAWS(t *testing.T) {
	for want, given := range map[string]invocation{
		"domain":       invoke(t, placeholder, ""),
		"444455556666": invoke(t, filled, "444455556666"),
	} {
		if err := check(t.Context(), given); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that names %s", err, want)
		}
	}
}
