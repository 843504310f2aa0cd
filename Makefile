PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: bytecode demo test test-slow test-real test-oldest bench bench-nodes bench-rule bench-exports clean

# The tool exits 1 when it finds a fault, which is what the demo is for.
demo: bytecode
	$(BIN)/python -m fixtures build/demo
	$(BIN)/python -m bisect_debug build/demo/conv_bias.onnx DEBUG; test $$? -eq 1

test: $(VENV)/.test bytecode
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2

# Tests that start dozens of processes, or wait for a time limit.
test-slow: $(VENV)/.test bytecode
	$(BIN)/pytest -q -n 2 -m slow

# Downloads real models, a second MNN and the optional engines, and needs Chromium, qemu-user-static and sshd.
test-real: $(VENV)/.extras bytecode
	$(BIN)/pytest -q -n 2 -m real

# The lowest version of each dependency that setup.cfg allows, on Python 3.10 where that is installed.
test-oldest: $(VENV)-oldest/.done
	$(VENV)-oldest/bin/pytest -q tests/test_smoke.py

# make bench ARGS="speed --mnn-script path/to/testMNNFromOnnx.py"
bench: $(VENV)/.bench bytecode
	$(BIN)/python -m benchmarks $(ARGS)

bench-nodes: bytecode
	$(BIN)/python -m benchmarks.node_tests

bench-rule: bytecode
	$(BIN)/python -m benchmarks.calibrate

bench-exports: $(VENV)/.bench
	$(PYTHON) -m venv $(VENV)-torch
	$(VENV)-torch/bin/python -m pip install --quiet torch==2.13.0 transformers onnx onnxscript
	$(VENV)-torch/bin/python benchmarks/export_models.py build/exports
	$(BIN)/python -m bisect_debug triage build/exports --all; test $$? -le 1
	$(BIN)/python -m benchmarks unwritten

# As pip does for a wheel. Where PYTHONDONTWRITEBYTECODE is set, every process would compile the package again.
bytecode: $(VENV)/.base
	$(BIN)/python -m compileall -q bisect_debug

clean:
	rm -rf build $(VENV) $(VENV)-torch $(VENV)-oldest *.egg-info

$(VENV)/.base: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	touch $@

$(VENV)/.test $(VENV)/.bench: $(VENV)/.%: $(VENV)/.base
	$(PIP) --editable '.[$*]'
	touch $@

$(VENV)/.extras: $(VENV)/.test
	$(PIP) --editable '.[openvino,opencv,dask]'
	touch $@

$(VENV)-oldest/.done: setup.cfg
	PYENV_VERSION=3.10 python3.10 -m venv $(@D) || $(PYTHON) -m venv $(@D)
	sed -n 's/^    \([A-Za-z0-9_]*\)>=\([0-9.]*\).*/\1==\2/p' setup.cfg >$(@D)/lowest.txt
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -c $(@D)/lowest.txt --editable . hypothesis pytest
	touch $@
