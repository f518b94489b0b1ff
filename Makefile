PYTHON ?= python3
BIN := .venv/bin

PEERS := benchmarks/.venv

.PHONY: demo test test-slow lint benchmark schema layers

demo: .venv/installed
	$(BIN)/demitasse demo

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow"

test-slow: .venv/installed-dev
	$(BIN)/pytest -q -n auto --dist worksteal -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For example: make benchmark FLAGS="--parts inference --nets resnet50"
benchmark: $(PEERS)/installed
	$(PEERS)/bin/python benchmarks/cpu.py $(FLAGS)

schema: .venv/installed-dev
	cd src/demitasse/formats && $(CURDIR)/$(BIN)/python -m grpc_tools.protoc -I. --descriptor_set_out=caffe.descriptors caffe.proto

layers: .venv/installed
	$(BIN)/python docs/layer_table.py > docs/layers.md

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed

# ncnn and pnnx ask for packages that only their own examples use.
$(PEERS)/installed: pyproject.toml
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --editable ".[onnx,mpi,hub]" mpich torch torchvision timm onnxscript openvino nncf setuptools
	$(PEERS)/bin/pip install --quiet --no-deps ncnn pnnx
	touch $@
