PYTHON ?= python3
# For the run on the newest JAX. The variable lets a pyenv shim find it.
NEWEST_PYTHON ?= PYENV_VERSION=3.13 python3.13

# The tests start many processes, and each would compile modkit's source again.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
NEWEST := .venv-newest/bin
PYTEST := -m pytest -q -n auto --dist worksteal

.PHONY: demo test check lint types docs sweeps parity newest bench clean

demo: .venv/demo.installed
	$(BIN)/python examples/demo.py

test: .venv/test.installed
	$(BIN)/python $(PYTEST) --part quick

check: lint types docs sweeps parity newest

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

types: .venv/dev.installed
	$(BIN)/mypy
	$(BIN)/mypy --config-file examples/mypy.ini examples

# The site is build/docs/index.html. Any warning fails, as does a public name with no docstring.
docs: .venv/dev.installed
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs

sweeps: .venv/dev.installed
	$(BIN)/python $(PYTEST) --part sweeps

parity: .venv/dev.installed
	$(BIN)/python $(PYTEST) tests/parity tests/tooling

newest: .venv-newest/installed
	$(NEWEST)/python $(PYTEST) --part newest

bench: .venv/dev.installed
	$(BIN)/python -m benchmarks.models

clean:
	rm -rf .venv .venv-newest build dist .*_cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo.installed .venv/test.installed: .venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[$*]'
	touch $@

# The oldest supported mypy is tested here, and the newest beside the newest JAX.
.venv/dev.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e '.[dev]' 'mypy==2.4.*'
	touch $@

.venv-newest/installed: pyproject.toml
	$(NEWEST_PYTHON) -m venv .venv-newest
	$(NEWEST)/pip install -q --upgrade jax mypy -e '.[test]'
	touch $@
