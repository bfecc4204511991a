PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-cluster lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[extract,faiss,dev]'
	touch $@

demo: install
	$(BIN)/csan train --workers 2

test: install
	$(BIN)/pytest

# Needs root on Linux, and micromamba to install PostgreSQL and seaweedfs.
test-cluster: install .venv/servers/installed
	PATH="$(CURDIR)/$(BIN):$$PATH:$(CURDIR)/.venv/servers/bin" cluster/two-nodes.sh pytest -m cluster tests/cluster

.venv/servers/installed: mlflow/requirements.txt | install
	$(BIN)/pip install --quiet --constraint constraints.txt --requirement mlflow/requirements.txt
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/servers --channel conda-forge postgresql seaweedfs
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
