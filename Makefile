# Every target installs what it needs: Python packages into .venv, and Debian packages with apt.
BIN := .venv/bin
OLDER := .browsers/older/usr/lib/chromium/chromium
NEWER_MESA := .mesa/share/vulkan/icd.d/lvp_icd.$(shell uname -m).json
ON_DAWN := PYWEB_BACKEND=dawn VK_ICD_FILENAMES=$(abspath $(NEWER_MESA))

.PHONY: run demo test test-dawn lint conformance operators bench models test-models test-libraries test-lowest runtime adapter

run: .venv/extra-examples adapter
	$(BIN)/python examples/search.py

demo: .venv/extra-browser
	$(BIN)/pyweb site site
	$(BIN)/pyweb serve site

test: lint test-dawn adapter $(OLDER)
	$(BIN)/pytest -q -n 2 --dist loadgroup

# What depends on the backend, again on Dawn, with a driver that has matrix units.
test-dawn: .venv/extra-test $(NEWER_MESA)
	$(ON_DAWN) $(BIN)/pytest -q -n 2 -m "not wgpu" tests/dawn tests/kernels/test_kernels.py \
		tests/executor/test_watchdogs.py tests/executor/test_processes.py tests/executor/test_fork.py

lint: .venv/extra-test node_modules
	npm run --silent lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

conformance: .venv/extra-test adapter $(OLDER)
	$(BIN)/pyweb conformance --browser native --browser chromium --browser $(OLDER)
	$(BIN)/pyweb conformance --export --browser native --browser chromium \
		--html conformance-export.html --junit conformance-export.xml

operators: .venv/extra-test adapter
	$(BIN)/python -m tests.operator_docs

bench: .venv/extra-bench adapter
	$(BIN)/pyweb bench

models: .venv/extra-models
	$(BIN)/pyweb bench --fetch

test-models: .venv/extra-test .venv/extra-classifiers models test-libraries test-lowest
	$(BIN)/pytest -q -m models --timeout 1800

# Optimum needs an older transformers, so the libraries have an environment of their own.
test-libraries: adapter
	command -v flite >/dev/null || scripts/apt-install flite
	python3 -m venv .venv/libraries
	.venv/libraries/bin/pip install -q -e ".[libraries]"
	.venv/libraries/bin/pytest -q -m libraries --timeout 1800 tests/libraries

test-lowest: adapter
	scripts/test-lowest .venv/lowest

# What `npm pack` ships beside the JavaScript.
runtime: .venv/extra-browser
	$(BIN)/pyweb site runtime --runtime-only

node_modules: package-lock.json
	npm ci --silent
	touch $@

$(BIN)/pip:
	python3 -m venv .venv || { scripts/apt-install python3-venv && python3 -m venv .venv; }

.PRECIOUS: .venv/extra-%
.venv/extra-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[$*]"
	touch $@

adapter: .venv/extra-examples
	$(BIN)/pyweb devices >/dev/null 2>&1 || scripts/apt-install libvulkan1 mesa-vulkan-drivers

$(OLDER):
	scripts/older-chromium .browsers/older

$(NEWER_MESA):
	scripts/newer-mesa .mesa
