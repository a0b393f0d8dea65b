PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: check install test lint

# Install, then validate this machine. Pass flags as: make check ARGS='--level standard'
check: $(VENV)/.has-torch
	$(BIN)/benchhound check $(ARGS)

install: $(VENV)/.has-dev

# Three workers for two cores, since many tests wait out a deadline.
test: install
	$(BIN)/pytest -n 3 $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into $(VENV). The first time takes a few minutes."
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e '.[$*]'
	@# pip compiles on one core. A few of torch's files are for a newer Python, and fail.
	@$(BIN)/python -W ignore -m compileall -qq -j 0 $(VENV)/lib || true
	@touch $@
