PYTHON ?= python3
VENV ?= .venv
# Extra requirements for pip, such as PIN=jax==0.10.2.
PIN ?=
BIN := $(VENV)/bin

.PHONY: demo test lab lint bench clean

demo: $(VENV)/.has-demo
	@PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python notebooks/run.py notebooks/tour.ipynb

# A notebook's cells must stay on one worker, in order: hence loadscope.
test: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadscope $(ARGS)

lab: $(VENV)/.has-lab
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m jupyterlab notebooks/tour.ipynb $(ARGS)

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-test
	$(BIN)/python benchmarks/run_all.py $(ARGS)

clean:
	rm -rf $(VENV) dist

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("tracefn needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]" $(PIN)
	@touch $@
