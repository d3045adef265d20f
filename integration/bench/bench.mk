# Measures the service beside the bare VMM; docs/reference/performance.md has the rows.
#
#   make bench
#   make bench-vms BENCHFLAGS='-rows create=50,command'
#   make bench-kvm
#   make bench-kvm BENCHFLAGS='-hosts 1 -rows wake-memory=2,pause=2'
#   make bench-records
#   make bench-flushes bench-flushes-kvm
#
# Other benchmarks join `make bench` by being prerequisites of it.
.PHONY: bench bench-vms bench-kvm bench-flushes bench-flushes-kvm bench-records bench-build

# $(call BENCH,what runs it as root,which benchmark)
BENCH = SANDBAR_BIN_DIR=$(CURDIR)/bin $(1) $(CURDIR)/bin/bench.test -test.run '^$$' -test.bench $(2) -test.benchtime 1x -test.timeout 3h $(BENCHFLAGS)

bench: bench-vms bench-flushes bench-records

bench-build: build-local
	go test -c -tags slow -o bin/bench.test ./integration/bench

bench-vms: bench-build
	@scripts/deps.sh run
	SANDBAR_ROOT_REASON="$(VM_REASON)" $(call BENCH,$(AS_ROOT),Rows)

# Small enough for KVM inside an emulated machine. With hardware virtualization, pass BENCHFLAGS= for the whole.
bench-kvm: BENCHFLAGS ?= -hosts 1 -transfer-mib 4 -crowd 6 -used-mib 100 -less-used-mib 10 -scattered-mib 16 \
	-rows suspend=2,create=5,command=20,command-e2b=20,create-warm=3,wake=3,idle,fork=1,output=3,upload=3,download=3,wake-cold=1,burst=1,wake-memory=2,pause=2
bench-kvm: bench-build kvm-setup
	$(call BENCH,$(KVM_RUNNER),Rows)

bench-flushes: bench-build
	@scripts/deps.sh run
	SANDBAR_ROOT_REASON="$(VM_REASON)" $(call BENCH,$(AS_ROOT),Flushes)

bench-flushes-kvm: bench-build kvm-setup
	$(call BENCH,$(KVM_RUNNER),Flushes)

bench-records: bench-build
	@scripts/deps.sh run
	SANDBAR_ROOT_REASON="$(VM_REASON)" $(call BENCH,$(AS_ROOT),Records)
