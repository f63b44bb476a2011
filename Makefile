PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP_INSTALL := $(PYTHON) -m venv .venv && $(BIN)/python -m pip install --quiet --editable

.PHONY: install run docs test test-browser test-faults test-package test-cluster lint compose

install: .venv/installed

# Each stamp file marks one set of dependencies. A larger set also touches the stamps of the sets that it contains.
.venv/installed-runtime: pyproject.toml
	$(PIP_INSTALL) .
	touch $@

.venv/installed-docs: pyproject.toml
	$(PIP_INSTALL) '.[docs]'
	touch $@ .venv/installed-runtime

.venv/installed: pyproject.toml
	$(PIP_INSTALL) '.[cluster,dev,docs,hdf5]'
	touch $@ .venv/installed-docs .venv/installed-runtime

run: .venv/installed-runtime
	$(BIN)/python -m sweep.run search_spaces/beta.yaml

# Builds the manual into site/. A broken link or anchor fails the build.
docs: .venv/installed-docs
	$(BIN)/python -m zensical build --clean --strict

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m 'not browser'

# Opens the report and MLflow's UI in Chromium.
test-browser: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m browser

# Fault injection: kills, suspends and duplicates real processes.
test-faults: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile tests/faults/test_*.py

# Installs the wheel outside the checkout, and runs the examples of the docs with it.
test-package: install
	$(BIN)/python -m pytest tests/package/test_*.py

# Needs root and the system packages that .ci/run installs.
test-cluster: install
	$(BIN)/python -m pytest tests/cluster/test_*.py

compose:
	docker/make-secrets
	docker compose --file docker/compose.yaml build
	docker compose --file docker/compose.yaml run --rm sweep

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
