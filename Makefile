PYTHON ?= python3
TORCH ?= torch
# What the tests must find, or fail: cuda, interpreter, triton, torch, cupy, webgpu, subgroups-N
# (with commas).
REQUIRE ?=
BIN := .venv/bin

.PHONY: demo test lint test-subgroups-16 webgpu differential sanitize

demo: .venv/.demo
	$(BIN)/tilemul info
	$(BIN)/tilemul bench demo

test: .venv/.test
	$(BIN)/pytest -q -n auto --maxprocesses 8 --require "$(REQUIRE)" -m "not alone"
	$(BIN)/pytest -q --require "$(REQUIRE)" -m alone

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# lavapipe's subgroups have a lane for each 32 bits of this width.
test-subgroups-16: .venv/.test
	LP_NATIVE_VECTOR_WIDTH=512 $(BIN)/pytest -q -n auto --maxprocesses 8 \
		--require subgroups-16 -k "webgpu and shuffle"

# Checks and times this machine's Metal, Vulkan or Direct3D 12 adapter.
webgpu: .venv/.test
	$(BIN)/tilemul info
	$(BIN)/pytest -q --require webgpu -k webgpu || failed=1; \
		$(BIN)/tilemul bench webgpu --backend webgpu && [ -z "$$failed" ]

# Over 20,000 random calls on an NVIDIA GPU.
differential: .venv/.test
	$(BIN)/pytest -q -n auto --require cuda tests/test_differential.py \
		-k "cupy or torch-cuda" --rounds 9 --repeats 16

# It needs the CUDA toolkit's compute-sanitizer.
sanitize: .venv/.test
	$(BIN)/python tests/sanitize.py --rounds 3

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[cuda]"
	touch $@

.venv/.test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dev]" "$(TORCH)"
	touch $@
