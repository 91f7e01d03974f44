# Every target installs what it needs: Python packages into .venv, and Debian packages with apt.
BIN := .venv/bin

.PHONY: run test lint bench models test-models adapter chromium

run: .venv/extra-examples adapter
	$(BIN)/python examples/search.py

test: lint adapter chromium
	$(BIN)/pytest -q -n 2

lint: .venv/extra-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/extra-bench adapter
	$(BIN)/pyweb bench

models: .venv/extra-models
	$(BIN)/pyweb bench --fetch

test-models: .venv/extra-test models adapter
	$(BIN)/pytest -q -m models

$(BIN)/pip:
	python3 -m venv .venv || { scripts/apt-install python3-venv && python3 -m venv .venv; }

.PRECIOUS: .venv/extra-%
.venv/extra-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[$*]"
	touch $@

adapter: .venv/extra-examples
	$(BIN)/pyweb devices >/dev/null 2>&1 || scripts/apt-install libvulkan1 mesa-vulkan-drivers

chromium:
	command -v chromium >/dev/null || scripts/apt-install chromium
