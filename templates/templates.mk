# The code interpreter's server, checked against the releases of its libraries that Debian 13 has.
INTERPRETER_SOURCE := templates/code-interpreter-v1/files/opt/interpreter
LINT_STEPS += lint-interpreter

.PHONY: lint-interpreter
lint-interpreter: e2b-sdks
	@scripts/deps.sh python-tool jupyter-kernel aiohttp==3.11.16 jupyter-client==8.6.3 pyzmq==26.4.0
	$(E2B_SDKS)/python/bin/ruff check --no-cache --config templates/ruff.toml $(INTERPRETER_SOURCE)
	$(E2B_SDKS)/python/bin/ruff format --no-cache --check --config templates/ruff.toml $(INTERPRETER_SOURCE)
	$(E2B_SDKS)/python/bin/mypy --config-file templates/mypy.ini --cache-dir $(E2B_SDKS)/mypy-interpreter \
		--python-executable "$$(dirname "$$(readlink "$$(command -v jupyter-kernel)")")/python" $(INTERPRETER_SOURCE)
