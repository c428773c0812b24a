# Uses the active virtual or conda environment, or else makes .venv.
PREFIX := $(or $(VIRTUAL_ENV),$(CONDA_PREFIX),$(CURDIR)/.venv)
PYTHON := "$(PREFIX)/bin/python"
PROFILE ?= default
ARGS ?=
COMMA := ,

# Runs pip once for each set of requirements, so that later runs start at once and work offline.
define install
@test -x $(PYTHON) || python3 -m venv "$(PREFIX)"
@stamp="$(PREFIX)/.art-ext-$$(echo '$(CURDIR) $(1)' | cat - pyproject.toml */requirements.txt | cksum | cut -d' ' -f1)"; \
test -e "$$stamp" || { echo 'Installing $(1)' && $(PYTHON) -m pip install --quiet $(1) && touch "$$stamp"; }
endef

.DEFAULT_GOAL := report
.PHONY: help report reproduce demo train bench test test-gpu gpu-check lint

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-10s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

report: ## Redraw every figure and table from the stored results, and build the book (default)
	$(call install,-e . -r report/requirements.txt)
	$(PYTHON) -m report.build

reproduce: ## Recompute those results (PROFILE=quick, default or full; options in ARGS)
	$(call install,-e ".[dask$(COMMA)judges]")
	$(call install,--no-deps -r benchmarks/requirements.txt)
	$(PYTHON) -m report.reproduce --profile $(PROFILE) $(ARGS)

demo: ## Attack six photographs under the six threats
	$(call install,-e .)
	$(PYTHON) -m art_ext.demo

train: ## Train a network against δ and one against δ+StAdv (options in ARGS)
	$(call install,-e .)
	$(PYTHON) -m report.training $(ARGS)

bench: ## Measure strength and speed beside other libraries (options in ARGS)
	$(call install,-e ".[dask$(COMMA)judges]")
	$(call install,--no-deps -r benchmarks/requirements.txt)
	$(PYTHON) -m benchmarks.attacks $(ARGS)
	$(PYTHON) -m benchmarks.autoattack
	$(PYTHON) -m benchmarks.masking
	$(PYTHON) -m benchmarks.random_defences
	$(PYTHON) -m benchmarks.reference
	$(PYTHON) -m benchmarks.modern
	$(PYTHON) -m benchmarks.rounds
	$(PYTHON) -m benchmarks.release
	$(PYTHON) -m benchmarks.minimal
	$(PYTHON) -m benchmarks.quietness
	$(PYTHON) -m benchmarks.visibility
	$(PYTHON) -m benchmarks.threats
	$(PYTHON) -m benchmarks.scaling
	$(PYTHON) -m benchmarks.calls
	$(PYTHON) -m benchmarks.scale_out
	$(PYTHON) -m benchmarks.study
	$(PYTHON) -m benchmarks.training
	$(PYTHON) -m benchmarks.training --short-run

test: ## Run the tests
	$(call install,-e ".[test]")
	$(PYTHON) -m pytest -m "not gpu" $(ARGS)

test-gpu: ## Check the promises on CUDA
	$(call install,-e ".[test]")
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('PyTorch sees no CUDA device.')"
	$(PYTHON) -m pytest -m gpu $(ARGS)

gpu-check: ## Test, benchmark and profile on CUDA, into out/gpu-check.json; installs nothing (options in ARGS)
	$(if $(wildcard $(PREFIX)/bin/python),$(PYTHON),python3) -m benchmarks.gpu_check $(ARGS)

lint: ## Run ruff and mypy
	$(call install,-e ".[lint]")
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
