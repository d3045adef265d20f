# Other directories add targets in their own *.mk files, and join `make test` or
# `make lint` by appending to TEST_STEPS or LINT_STEPS.
.DEFAULT_GOAL := build
# Steps share the machine's cores with virtual machines, and apt's lock.
.NOTPARALLEL:

export CGO_ENABLED := 0
export AWS_EC2_METADATA_DISABLED := true
export PATH := $(shell scripts/deps.sh path):$(PATH)

AS_ROOT := $(CURDIR)/scripts/as-root.sh
VM_REASON := virtual machines get network namespaces of their own, and images are built in a chroot
# Tests are compiled by the user and run as root. TESTFLAGS goes to `go test`.
GO_TEST = SANDBAR_BIN_DIR=$(CURDIR)/bin gotestsum --format pkgname -- \
	-exec $(AS_ROOT) -count=1 -timeout 30m $(TESTFLAGS)

LAMBDAS := api dispatcher reconciler
TEST_STEPS := test-packages test-moto test-integration
LINT_STEPS := lint-go lint-shell lint-workflows

-include */*.mk integration/*/*.mk

.PHONY: build build-lambdas demo test lint test-setup lint-setup $(TEST_STEPS) $(LINT_STEPS)

build: build-local build-lambdas

.PHONY: build-local
build-local:
	go build -o bin/ ./cmd/sandbar
	GOOS=linux go build -o bin/ ./hostd ./cmd/guestd

build-lambdas:
	for name in $(LAMBDAS); do \
		GOOS=linux go build -tags lambda.norpc -o bin/lambdas/$$name/bootstrap ./lambdas/$$name || exit; \
	done

demo: build-local
	@scripts/deps.sh run
	@SANDBAR_ROOT_REASON="$(VM_REASON)" $(AS_ROOT) scripts/demo.sh

test: $(TEST_STEPS)

test-setup: build
	@scripts/deps.sh test
	@SANDBAR_ROOT_REASON="$(VM_REASON)" $(AS_ROOT) true

test-packages: test-setup
	$(GO_TEST) -p 2 $$(go list ./... | grep -v '^sandbar/integration')

# Every package whose tests use AWS, again, on a second emulator.
test-moto: test-setup
	scripts/with-moto.sh env $(GO_TEST) -p 2 $$(scripts/aws-packages.sh)

test-integration: test-setup
	$(GO_TEST) -p 1 ./integration/...

lint: $(LINT_STEPS)

lint-setup:
	@scripts/deps.sh lint

lint-go: lint-setup
	go vet ./...
	golangci-lint run ./...
	GOOS=darwin go vet ./cmd/sandbar
	GOOS=windows go vet ./cmd/sandbar

lint-shell: lint-setup
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck

lint-workflows: lint-setup
	actionlint

# Apart from `make lint` because it needs the online vulnerability database.
.PHONY: vulncheck
vulncheck:
	@scripts/deps.sh go-tool govulncheck golang.org/x/vuln/cmd/govulncheck@v1.10.0
	govulncheck ./...
