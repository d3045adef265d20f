package dockerfile

import (
	"reflect"
	"regexp"
	"strings"
	"testing"

	"sandbar/internal/sandbox"
)

const sample = `# syntax=docker/dockerfile:1
ARG VERSION=3.12
FROM python:${VERSION}-slim AS only
ARG VERSION TARGETARCH GIVEN=default UNSET
LABEL a=b
RUN echo one \
  # a comment
  two
SHELL ["bash", "-c"]
RUN <<EOF
echo three
EOF
COPY --chown=app --chmod=600 a* b /dest/
COPY <<'EOF' /file
$text
EOF
ENTRYPOINT ["serve"]
CMD ["--port", "80"]
HEALTHCHECK --interval=5s CMD check
`

func TestParse(t *testing.T) {
	want := sandbox.Recipe{
		FromImage: "python:3.12-slim", FromTemplate: "python:3.12-slim",
		Start: []string{"serve", "--port", "80"}, Ready: []string{"bash", "-c", "check"},
		Steps: []sandbox.Step{
			{Kind: sandbox.StepArg, Vars: []sandbox.Var{
				{Name: "VERSION", Value: "3.12", Literal: true}, {Name: "TARGETARCH", Value: "amd64", Literal: true}, {Name: "GIVEN", Value: "$x", Literal: true},
			}},
			{Kind: sandbox.StepRun, Argv: sandbox.Shell("echo one   two"), ImageShell: true},
			{Kind: sandbox.StepRun, Argv: []string{"bash", "-c", "echo three\n"}},
			{Kind: sandbox.StepCopy, Sources: []string{"a*", "b"}, Context: "hash", Path: "/dest/", Owner: "app", Mode: "600"},
			{Kind: sandbox.StepCopy, Content: []byte("$text\n"), ContentName: "EOF", Path: "/file"},
		},
	}
	for form, text := range map[string]string{
		"clean": sample, "CRLF and BOM": "\uFEFF" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"lower case": regexp.MustCompile(`(?m)^[A-Z]+ `).ReplaceAllStringFunc(sample, strings.ToLower),
	} {
		got, err := Parse(text, map[string]string{"GIVEN": "$x"}, "hash")
		for i := range got.Steps {
			got.Steps[i].Text, got.Steps[i].Expand = "", ""
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %v\n got %+v\nwant %+v", form, err, got, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "no instructions",
		"ARG A":                                "has no FROM",
		"RUN true":                             "line 1: RUN comes before FROM",
		"FROM $UNSET":                          "names no image",
		"FROM --platform=linux/arm64 a":        "--platform=linux/arm64 is not supported",
		"FROM a\n\nFROM b":                     "line 3: a second FROM",
		"FROM a\nCOPY --from=b /c /d":          "line 2: COPY --from is not supported",
		"FROM a\nrun --network=none true":      "RUN --network is not supported",
		"FROM a\nONBUILD RUN true":             "ONBUILD is not supported",
		"FROM a\nADD https://example.com/a /b": "a URL as a source",
		"FROM a\nRUM true":                     "line 2: unknown instruction: RUM",
		"FROM a\nRUN <<EOF\ntrue":              "line 2: unterminated heredoc",
		"FROM a\nCOPY alone":                   "line 2: COPY requires at least two arguments",
		strings.Repeat("#", MaxBytes+1):        "the limit is",
	} {
		if _, err := Parse(text, nil, "hash"); sandbox.CodeOf(err) != sandbox.CodeInvalid || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gives %v, want %q", text, err, want)
		}
	}
}
