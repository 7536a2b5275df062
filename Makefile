# `make setup CUDA=1` adds NVIDIA's libraries. PYTHON is the interpreter that .venv is made from.
PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
UV := $(BIN)/uv
PYTEST := $(BIN)/python -m pytest -q --numprocesses 2 --dist loadgroup
PEERS := .venv-peers
DATA ?= data
PYTHON313 ?= python3.13

.PHONY: setup run test test-all test-gpu test-install test-slurm lint docs bench lock

setup: .venv/installed
ifdef CUDA
	$(UV) pip install --python $(BIN)/python --constraint requirements.lock --editable '.[cuda]'
endif

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'uv>=0.5'

# Without compiled bytecode, importing TensorFlow takes more than twice as long.
.venv/installed: requirements.lock pyproject.toml | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode \
		--requirement requirements.lock --editable .
	touch $@

run: setup
	$(BIN)/python -m rlfw run env=breakout buffer=uniform buffer.capacity=100000 \
		run.steps=15000 eval.episodes=5

test: setup
	$(PYTEST) -m 'not (slow or gpu or slurm or install)'

test-all: setup
	$(PYTEST)

test-gpu: setup
	$(BIN)/python -m pytest -q -m gpu

# It installs the last commit. PYTHON313 is a Python 3.13.
test-install: setup
	PYTHON313=$(PYTHON313) $(BIN)/python -m pytest -q -m install

# As root, with Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
test-slurm: setup
	unshare --net $(BIN)/python -m pytest -q -m slurm

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

$(PEERS)/installed: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --requirement $<
	-$(PEERS)/bin/python -m pip install --quiet --constraint $< sbx-rl==0.28.0
	$(PEERS)/bin/python -m pip install --quiet --no-deps d3rlpy==2.8.1  # It pins an older Gymnasium.
	touch $@

# `make bench ONLY="breakout-speed buffer-memory"` runs some of them. DATA holds the bandits' tables.
bench: setup $(PEERS)/installed
	$(BIN)/python -m benchmarks --peer-python $(PEERS)/bin/python --data '$(DATA)' $(ONLY)

lock: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --extra dev --extra optuna --extra slurm \
		--extra video --extra mujoco --extra box2d --extra serve --extra minari --extra onnx --extra docs \
		--no-header --no-annotate pyproject.toml --output-file requirements.lock
