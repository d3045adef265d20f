# Tests that take many minutes under emulation: those named TestSlow, in files with the build tag "slow".
.PHONY: test-slow

test-slow: TESTFLAGS ?= -run TestSlow
test-slow: test-setup
	$(GO_TEST) -tags slow ./integration

# Mixed lifecycles with seeded faults, a greedy organization beside a quiet one, and work of great size.
.PHONY: soak
soak: TEST_FORMAT = standard-verbose
soak: TESTFLAGS ?= -run TestSoak
soak: test-setup
	$(GO_TEST) -tags slow -timeout 3h ./integration

# Puts known faults back into the code, one at a time. The simulation must find each.
.PHONY: test-mutants
test-mutants:
	go test -tags slow -v -count=1 -timeout 45m -run TestStormsFindOldFaults ./internal/simulation

# The collector on a simulated organization of full size, and many more of its races.
.PHONY: test-collection
test-collection:
	go test -tags slow -v -count=1 -timeout 45m -run 'TestAMillionSaves|TestNothingPinnedIsLost' ./internal/control/collect -seeds 120

# `make test` runs only the fuzz targets' seeds.
FUZZTIME ?= 30s
.PHONY: fuzz
fuzz:
	scripts/fuzz.sh $(FUZZTIME)

# The installed service through a crash and a reboot, under a systemd in namespaces of its own.
.PHONY: test-systemd
test-systemd: TESTFLAGS ?= -run TestSystemdService
test-systemd: test-setup
	$(GO_TEST) -tags slow ./integration
