# Every target installs what it needs: Python packages into .venv, and Debian packages with apt.
BIN := .venv/bin
OLDER := .browsers/older/usr/lib/chromium/chromium
NEWER_MESA := .mesa/share/vulkan/icd.d/lvp_icd.$(shell uname -m).json
ON_NEWER_MESA := VK_ICD_FILENAMES=$(abspath $(NEWER_MESA))
ON_DAWN := PYWEB_BACKEND=dawn $(ON_NEWER_MESA)
PYTEST := $(BIN)/pytest -q -n 2 --dist loadgroup
# The tests that a driver's limits and optimizer can break, and those that start browsers.
ON_THE_SYSTEMS_DRIVER := tests/browser tests/compiler tests/executor tests/kernels tests/library \
	tests/test_hard_cases.py tests/frontend/test_recurrences.py

MAKEFLAGS += --no-print-directory
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run demo quick test test-quick test-system test-newer-mesa test-dawn lint lint-web lint-python
.PHONY: conformance conformance-dawn operators bench models test-models test-libraries test-lowest
.PHONY: runtime adapter chromium

run: .venv/extra-examples adapter
	$(BIN)/python examples/search.py

demo: .venv/extra-browser
	$(BIN)/pyweb site site
	$(BIN)/pyweb serve site

quick: .venv/extra-test node_modules adapter chromium
	$(MAKE) -j -k lint test-quick

# The first test of each file. Only one runs in a browser, since those take long to set up.
test-quick:
	$(PYTEST) --first-of-each-file tests/browser/test_export.py::test_it_runs_in_a_worker \
		$(filter-out tests/browser/,$(wildcard tests/*/ tests/test_*.py))

test:
	$(MAKE) -j .venv/extra-test node_modules $(OLDER) $(NEWER_MESA)
	$(MAKE) -j lint test-dawn
	$(MAKE) -k test-newer-mesa test-system

test-system: .venv/extra-test node_modules adapter $(OLDER)
	$(PYTEST) $(ON_THE_SYSTEMS_DRIVER)

# All other tests spend most of their time in the driver's compiler. Mesa 26's is twice as fast as
# Debian 12's, and faster still without LLVM's optimizer.
test-newer-mesa: .venv/extra-test node_modules adapter chromium $(NEWER_MESA)
	$(ON_NEWER_MESA) GALLIVM_PERF=nopt $(PYTEST) $(addprefix --ignore ,$(ON_THE_SYSTEMS_DRIVER))

# What depends on the backend, again on Dawn, with a driver that has matrix units.
test-dawn: .venv/extra-test adapter $(NEWER_MESA)
	$(ON_DAWN) $(PYTEST) -m "not wgpu" tests/dawn tests/kernels/test_kernels.py \
		tests/executor/test_watchdogs.py tests/executor/test_processes.py tests/executor/test_fork.py

lint: lint-web lint-python

lint-web: node_modules
	npm run --silent lint

lint-python: .venv/extra-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

conformance: .venv/extra-test adapter $(OLDER)
	$(BIN)/pyweb conformance --browser native --browser chromium --browser $(OLDER)
	$(BIN)/pyweb conformance --export --browser native --browser chromium \
		--html conformance-export.html --junit conformance-export.xml

conformance-dawn: .venv/extra-test adapter $(NEWER_MESA)
	$(ON_DAWN) $(BIN)/pyweb conformance --html conformance-dawn.html --junit conformance-dawn.xml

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

# This extra is large, and uv installs it several times faster. PyTorch comes from pip, whose
# settings may offer a build without CUDA.
.venv/extra-test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q uv torch==2.13.0
	$(BIN)/uv pip install -q --python $(BIN)/python -e ".[test]"
	touch $@

$(BIN)/pyweb:
	$(MAKE) .venv/extra-examples

chromium:
	command -v chromium >/dev/null || scripts/apt-install chromium

adapter: | $(BIN)/pyweb
	$(BIN)/pyweb devices >/dev/null 2>&1 || scripts/apt-install libvulkan1 mesa-vulkan-drivers

$(OLDER):
	scripts/older-chromium .browsers/older

$(NEWER_MESA):
	scripts/newer-mesa .mesa
