# Tests that take many minutes under emulation: those named TestSlow, in files with the build tag "slow".
.PHONY: test-slow

test-slow: TESTFLAGS ?= -run TestSlow
test-slow: test-setup
	$(GO_TEST) -tags slow ./integration

# 500 mixed lifecycles with seeded faults; SANDBAR_TEST_SOAK sets another number.
.PHONY: soak
soak: test-setup
	$(GO_TEST) -tags slow -timeout 3h -run TestSoak ./integration

# `make test` runs only the fuzz targets' seeds.
FUZZTIME ?= 30s
.PHONY: fuzz
fuzz:
	scripts/fuzz.sh $(FUZZTIME)
