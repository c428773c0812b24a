# Uses the active virtual or conda environment, or else makes .venv.
PREFIX := $(or $(VIRTUAL_ENV),$(CONDA_PREFIX),$(CURDIR)/.venv)
PYTHON := "$(PREFIX)/bin/python"
INSTALL := $(PYTHON) -m pip install --quiet
PROFILE ?= default
ARGS ?=

.DEFAULT_GOAL := report
.PHONY: help report reproduce demo train bench test test-gpu lint environment test-tools

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-10s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

report: environment ## Redraw every figure and table from the stored results, and build the book (default)
	$(INSTALL) -e . -r report/requirements.txt
	$(PYTHON) -m report.build

reproduce: environment ## Recompute those results (PROFILE=quick, default or full; options in ARGS)
	$(INSTALL) -e ".[dask]"
	$(PYTHON) -m report.reproduce --profile $(PROFILE) $(ARGS)

demo: environment ## Attack six photographs under the six threats
	$(INSTALL) -e .
	$(PYTHON) -m art_ext.demo

train: environment ## Fine-tune the paper's two defended networks (options in ARGS)
	$(INSTALL) -e .
	$(PYTHON) -m report.training $(ARGS)

bench: environment ## Measure strength and speed beside other libraries (options in ARGS)
	$(INSTALL) -e ".[dask]"
	$(INSTALL) --no-deps -r benchmarks/requirements.txt
	$(PYTHON) -m benchmarks.attacks $(ARGS)
	$(PYTHON) -m benchmarks.scaling
	$(PYTHON) -m benchmarks.scale_out

test: test-tools ## Run the tests
	$(PYTHON) -m pytest -m "not gpu" $(ARGS)

test-gpu: test-tools ## Check the promises on CUDA
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('PyTorch sees no CUDA device.')"
	$(PYTHON) -m pytest -m gpu $(ARGS)

lint: environment ## Run ruff and mypy
	$(INSTALL) -e ".[dask,lint]"
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

test-tools: environment
	$(INSTALL) -e ".[test]"

environment:
	@test -x $(PYTHON) || python3 -m venv "$(PREFIX)"
