# The web console in internal/console. It has no build step.
#
#   make test-console
#   make test-console SANDBAR_TEST_SCREENSHOTS=/tmp/shots
#   make console-xterm    after changing xterm.js's version in package.json
CONSOLE_MODULES = $(shell integration/console/install.sh)/node_modules
LINT_STEPS += lint-console

.PHONY: console-tools console-xterm test-console lint-console

console-tools:
	@integration/console/install.sh >/dev/null

test-setup: console-tools

test-console: TESTFLAGS ?= -run Console
test-console: test-setup
	$(GO_TEST) ./internal/console ./integration

# The last step fails if the copy of xterm.js is not the pinned release, byte for byte.
lint-console: console-tools
	$(CONSOLE_MODULES)/.bin/tsc --noEmit --allowJs --checkJs --strict --target es2023 --module preserve --lib es2023,dom \
		internal/console/app/*.js internal/console/api.d.ts $(CONSOLE_MODULES)/@xterm/xterm/typings/xterm.d.ts
	NODE_PATH=$(CONSOLE_MODULES) $(CONSOLE_MODULES)/.bin/eslint --config integration/console/eslint.config.cjs \
		internal/console/app integration/console
	@$(call each-xterm-file,cmp)

console-xterm: console-tools
	@$(call each-xterm-file,cp)

each-xterm-file = cd $(CONSOLE_MODULES)/@xterm && to=$(CURDIR)/internal/console/xterm && \
	$1 xterm/lib/xterm.mjs $$to/xterm.mjs && $1 xterm/css/xterm.css $$to/xterm.css && $1 xterm/LICENSE $$to/LICENSE && \
	$1 addon-fit/lib/addon-fit.mjs $$to/addon-fit.mjs && $1 addon-fit/LICENSE $$to/LICENSE-addon-fit
