PYTHON ?= python3
BIN := .venv/bin
BUILTIN := $(BIN)/python -m tvmop.compiler.builtin build
SOURCES := $(shell find tvmop registry schedules -type f \( -name '*.py' -o -name '*.json' \))
export TVMOP_CACHE_DIR ?= $(CURDIR)/build/cache

.PHONY: all library cuda test lint accuracy bench gpu-bundle gpu-check clean

all: library .venv/examples
	$(BIN)/python examples/fit_negbin.py

library: build/ops/manifest.json

# `make cuda` is remembered, so that a later `make` does not drop those kernels.
build/ops/manifest.json: $(SOURCES) | .venv/examples
	$(BUILTIN) --target $(if $(wildcard build/with-cuda),cpu$(comma)cuda,cpu)
	$(BIN)/python -m compileall -q tvmop/*.py tvmop/runtime
comma := ,

cuda: | .venv/examples
	$(BUILTIN) --target cpu,cuda
	touch build/with-cuda

test: library .venv/test
	$(BIN)/pytest -q -n auto

gpu-bundle: .venv/test
	$(BIN)/python scripts/gpu_bundle.py build/gpu-bundle

# On a machine that only runs the check there is no environment, and the bundle is used as it came.
gpu-check: $(if $(wildcard .venv/test),gpu-bundle)
	$(if $(wildcard .venv/test),$(BIN)/python,$(PYTHON)) build/gpu-bundle/gpu_check.py

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

accuracy: library .venv/test
	$(BIN)/python -m tests.sweep

bench: library .venv/bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ROWS)

clean:
	rm -rf build/*

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One marker for each group of dependencies, so that `make` does not wait for PyTorch and JAX.
.venv/examples .venv/test .venv/bench: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$(@F)]'
	touch $@
