PYTHON ?= python3
VIDEO ?= examples/sample.mp4
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n 2 --dist worksteal

.PHONY: demo test test-all test-gpu lint docs install install-dev

demo: install  ## Caption the sample video, or VIDEO=yours.mp4
	@$(BIN)/vidpara caption "$$VIDEO"
demo: export VIDEO := $(value VIDEO)

test: install-dev  ## The quick suite: tiny random models, and one real caption
	$(PYTEST) -m "not slow"

test-all: install-dev  ## Also the notebooks, the manual on real models, the browser and the runs of several processes
	$(PYTEST)

# GPU_PYTHON=python uses an interpreter that already has the dependencies, and makes no virtual environment.
test-gpu: $(if $(GPU_PYTHON),,install-dev)  ## Run every module on a CUDA device, and print the speed ratios
	@$(GPU_RUN) -c "import sys, torch; torch.cuda.is_available() or sys.exit('test-gpu needs a CUDA device.')"
	$(GPU_RUN) -m pytest -m gpu $$(grep -rl --include='test_*.py' mark.gpu tests)
	$(GPU_RUN) benchmarks/speed.py --device cuda
test-gpu: GPU_RUN = PYTHONPATH="$(CURDIR):$$PYTHONPATH" HF_HUB_OFFLINE=1 $(or $(GPU_PYTHON),$(BIN)/python)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install-dev  ## Build the manual's site in site/. A broken link fails it
	NO_MKDOCS_2_WARNING=1 DISABLE_MKDOCS_2_WARNING=true $(BIN)/mkdocs build --strict

install: .venv/installed
install-dev: .venv/installed-dev

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	@touch $@ .venv/installed

$(BIN)/pip:
	$(PYTHON) -m venv .venv
