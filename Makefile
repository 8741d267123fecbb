PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# uv installs in seconds what takes pip a minute.
ifneq ($(shell command -v uv),)
MAKE_VENV := uv venv -q --seed --python $(PYTHON)
INSTALL := uv pip install -q --compile-bytecode --python $(BIN)/python
else
MAKE_VENV := $(PYTHON) -m venv
INSTALL := $(BIN)/python -m pip install -q --disable-pip-version-check
endif

.PHONY: run demo test soak lint bench screenshots docs pins clean

run: $(VENV)/.run
	@$(BIN)/bandstand $(ARGS)

demo: $(VENV)/.run
	@$(BIN)/bandstand --demo

# The tests launch the program hundreds of times, and where Python may not write bytecode each launch would compile it.
test: $(VENV)/.dev
	$(BIN)/python -m compileall -q app runtime themes widgets
	$(BIN)/pytest -q -n auto $(ARGS)

soak: $(VENV)/.dev
	SOAK_UNDO_SEEDS=300 nice $(BIN)/pytest -q tests/runtime/workspace/test_undo_machine.py
	SOAK_COPY_SEEDS=100 nice $(BIN)/pytest -q tests/runtime/copies/test_nothing_lost.py
	SOAK_MOMENTS=200 nice $(BIN)/pytest -q tests/test_detach_soak.py
	SOAK_KILLS=200 SOAK_TURNS=1000 SOAK_EVENTS=100000 nice $(BIN)/pytest -q -s tests/test_soak.py tests/chat/test_mashing.py $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(VENV)/.dev
	PYTHONPATH=tests $(BIN)/python -m bench $(ARGS)

screenshots: $(VENV)/.dev
	PYTHONPATH=tests $(BIN)/python -m support.scenes screenshots

docs: $(VENV)/.dev
	PYTHONPATH=tests $(BIN)/python -m support.tables

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Bandstand needs Python 3.11 or later: make PYTHON=python3.12")'
	@$(MAKE_VENV) $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/.run: pyproject.toml requirements/pins.txt | $(BIN)/python
	@echo "Setting up $(VENV), once. Without uv this takes a minute."
	@$(INSTALL) -c requirements/pins.txt -e .
	@touch $@

$(VENV)/.dev: pyproject.toml requirements/pins.txt | $(BIN)/python
	$(INSTALL) -c requirements/pins.txt -e '.[dev,tracing]'
	@touch $@ $(VENV)/.run

# Needs uv.
pins:
	uv pip compile -q pyproject.toml --all-extras --universal --python-version 3.11 --no-header --no-annotate -o requirements/pins.txt

clean:
	rm -rf $(VENV) build dist *.egg-info .mypy_cache .ruff_cache .pytest_cache .import_linter_cache
