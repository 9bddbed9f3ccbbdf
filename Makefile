PYTHON ?= python3
VIDEO ?= examples/sample.mp4
BIN := .venv/bin

.PHONY: demo test lint install

demo: install  ## Caption the sample video, or VIDEO=yours.mp4
	@$(BIN)/vidpara caption "$$VIDEO"
demo: export VIDEO := $(value VIDEO)

test: install
	$(BIN)/pytest -n 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	@touch $@
