# Runs the tests of every package that uses AWS, and the integration tests, on LocalStack.
#
#   make test-localstack
#   make test-localstack LOCALSTACK_PACKAGES=./integration TESTFLAGS='-run TestMainJob'
LOCALSTACK_PACKAGES = $$(scripts/aws-packages.sh) ./integration/...

.PHONY: test-localstack
test-localstack: test-setup
	localstack/with-localstack.sh env $(GO_TEST) -p 1 $(LOCALSTACK_PACKAGES)
