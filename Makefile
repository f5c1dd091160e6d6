PYTHON ?= python3
# .venv holds the core dependencies alone. .venv-peers adds torch, the peers and the linters.
CORE := .venv/bin
PEERS := .venv-peers/bin

.PHONY: help demo test lint parity package bench sample docs snapshots clean

help: ## List the targets
	@sed -n 's/^\([a-z]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "make %-9s %s\n", $$1, $$2 }'

demo: .venv/ready ## Score the sample and evaluate it
	$(CORE)/clef score sample_data/records.jsonl | $(CORE)/clef eval - sample_data/labels.jsonl

test: .venv/ready ## Run the tests that need no torch and no download
	$(CORE)/pytest -q -n auto --maxprocesses 8

lint: .venv-peers/ready ## Run ruff, mypy and import-linter
	$(PEERS)/ruff check .
	$(PEERS)/ruff format --check .
	$(PEERS)/mypy
	$(PEERS)/lint-imports

parity: .venv-peers/ready ## Test against Cloudflare's code and the other peers (installs torch)
	$(PEERS)/pytest -q tests/parity

package: ## Test the wheel, an install from git, and the oldest dependencies
	PYTHON=$(PYTHON) bash .ci/package

bench: .venv-peers/ready ## Time clef beside its peers; ARGS="six evaluation" picks parts
	$(PEERS)/python -m tests.bench $(ARGS)

sample: .venv-peers/ready ## Rebuild sample_data
	$(PEERS)/python sample_data/rebuild.py
	$(PEERS)/python -m sample_data.quantise

docs: .venv/ready ## Bring docs/commands.md in step with --help
	$(CORE)/python -m tests.support.reference

snapshots: .venv/ready ## Write tests/snapshots again, after a wanted change of output
	WRITE_SNAPSHOTS=1 $(CORE)/pytest -q tests/test_snapshots.py

clean: ## Remove the environments and the benchmarks' data
	rm -rf .venv .venv-peers build dist

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(CORE)/pip install -q -e ".[test]"
	@touch $@

.venv-peers/ready: pyproject.toml tests/parity/requirements.txt
	$(PYTHON) -m venv .venv-peers
	$(PEERS)/pip install -q -e ".[test,extract,gguf,hub,plot,server,sysone]" -r tests/parity/requirements.txt
	$(PEERS)/pip install -q --no-deps clef-finetune==0.1.0
	@touch $@
