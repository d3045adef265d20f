# Tests that take many minutes under emulation: those named TestSlow, in files with the build tag "slow".
.PHONY: test-slow

test-slow: TESTFLAGS ?= -run TestSlow
test-slow: test-setup
	$(GO_TEST) -tags slow ./integration
