# Measures the service beside the bare VMM; docs/performance.md has the rows.
#
#   make bench
#   make bench-vms BENCHFLAGS='-rows create=50,command'
#   make bench-kvm
#
# Other benchmarks join `make bench` by being prerequisites of it.
.PHONY: bench bench-vms bench-kvm bench-build

BENCH = SANDBAR_BIN_DIR=$(CURDIR)/bin $(1) $(CURDIR)/bin/bench.test -test.run '^$$' -test.bench . -test.benchtime 1x -test.timeout 3h $(BENCHFLAGS)

bench: bench-vms

bench-build: build-local
	go test -c -tags slow -o bin/bench.test ./integration/bench

bench-vms: bench-build
	@scripts/deps.sh run
	SANDBAR_ROOT_REASON="$(VM_REASON)" $(call BENCH,$(AS_ROOT))

# Small enough for KVM inside an emulated machine. With hardware virtualization, pass BENCHFLAGS= for the whole.
bench-kvm: BENCHFLAGS ?= -hosts 1 -transfer-mib 4 -crowd 6 \
	-rows create-warm=3,create=3,command=20,command-e2b=20,output=3,upload=3,download=3,suspend=1,wake=2,wake-cold=1,fork=1,burst=1,idle
bench-kvm: bench-build kvm-setup
	$(call BENCH,$(KVM_RUNNER))
