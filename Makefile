PYTHON ?= python3
BIN := .venv/bin
APT := apt-get -qq -o Dir::State::Lists=$(CURDIR)/.venv/wordnet/lists -o Dir::Cache=$(CURDIR)/.venv/wordnet

.PHONY: install demo test test-slow test-cluster lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[extract,faiss,kapc,serve,dev]'
	touch $@

demo: install
	$(BIN)/csan train --workers 2

test: install .venv/nltk_data
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: install
	$(BIN)/pytest -m slow

# WordNet 3.0, where NLTK looks for it. Debian's package is unpacked, not installed, so this needs no root.
.venv/nltk_data: | install
ifneq ($(shell command -v apt-get),)
	rm -rf .venv/wordnet && mkdir -p .venv/wordnet/lists/partial
	cd .venv/wordnet && $(APT) update && $(APT) download wordnet-base && dpkg --extract *.deb .
	mkdir -p $@/corpora && mv .venv/wordnet/usr/share/wordnet $@/corpora && rm -rf .venv/wordnet
else
	$(BIN)/python -m nltk.downloader --dir $@ wordnet
endif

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
