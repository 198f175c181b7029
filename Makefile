PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# PyPI's torch for Linux is built for CUDA 13, and has no kernels below compute capability 7.5 (Volta and older).
# The build for CUDA 12.6 has those, but none from 10.0 (Blackwell), for which a CUDA 12 driver needs 12.9's.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]*Version: *\([0-9]*\).*/\1/p' | head -n 1)
CAPABILITIES := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null)
CUDA_12_BUILD := $(if $(filter 10.% 11.% 12.%,$(CAPABILITIES)),cu129,cu126)
BUILD := $(if $(filter 12,$(CUDA))$(filter 5.% 6.% 7.0 7.2,$(CAPABILITIES)),$(CUDA_12_BUILD))
TORCH_INDEX ?= $(if $(BUILD),https://download.pytorch.org/whl/$(BUILD))
TORCH_VERSION := $(shell sed -n 's/^torch==//p' constraints.txt)
# With a GPU, === keeps pip from preferring a "+cpu" build that a local mirror offers.
TORCH := $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX) torch==,$(if $(CUDA),torch===,torch==))$(TORCH_VERSION)

STEPS ?= 300
MODELS ?= gcrn2-gru,gcrn2-lstm,gcrn2-rnn,gcrn1-gru,gcrn1-lstm,gcrn1-rnn,gcn,dcnn,scarselli,tree-lstm

export MLFLOW_DISABLE_TELEMETRY ?= true

.PHONY: train compare test test-chronos lint bench ui setup

train: $(READY)
	$(BIN)/stforecast train $(if $(CONFIG),--config "$(CONFIG)") $(if $(DEVICES),--devices $(DEVICES)) $(ARGS)

compare: $(READY)
	$(BIN)/stforecast compare --models $(MODELS) --seeds 2 $(if $(CONFIG),--config "$(CONFIG)",--set train.steps=$(STEPS)) $(ARGS)

test: $(READY)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

# Chronos is installed apart, since Lightning would import its transformers at the start of every training.
test-chronos: $(READY)
	$(BIN)/python -m pip install --quiet --no-warn-script-location --constraint constraints.txt --prefix $(VENV)/chronos chronos-forecasting
	PYTHONPATH="$$(echo $(abspath $(VENV))/chronos/lib*/python*/site-packages | tr ' ' :)" $(BIN)/pytest tests/rivals/test_chronos.py $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python benchmarks/speed.py $(ARGS)

ui: $(READY)
	$(BIN)/stforecast ui $(ARGS)

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11, 4) and "Python 3.11.4 or newer is needed. Name one, like: make PYTHON=python3.13")'
	@echo "Installing into $(VENV). This happens once and takes a few minutes." >&2
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(TORCH)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,grib,lightgbm,pygt]'
	@# Its declared torch-sparse and torch-scatter cannot be built in isolation, and it runs without them.
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --no-deps torch-geometric-temporal
	@# The first report would otherwise wait for its chart libraries to be bundled.
	$(BIN)/python -c 'from stforecast.reports.pages import libraries; libraries()'
	@touch $@
