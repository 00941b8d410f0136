# Each target sets up what it needs, in .venv, with the versions in constraints.txt.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: gpu demo test test-all lint test-install constraints

demo: $(VENV)/.mltk
	$(BIN)/mltk train mlp --out runs/demo --overwrite
	$(BIN)/mltk export --onnx runs/demo
	$(BIN)/mltk predict runs/demo runs/demo/example.csv --keep species -o runs/demo/answers.csv
	@head -n 6 runs/demo/answers.csv

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

# Also every variant of every family, and the download of pretrained weights.
test-all: $(VENV)/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 -m ''

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src examples/mltk-tabm/src
	$(BIN)/lint-imports

# The wheel, a git URL of HEAD and two plugin packages, each installed and run outside the checkout.
test-install:
	PYTHON=$(PYTHON) bash .ci/install

# The two builds overwrite each other's files, and removing one breaks the other, so both go first.
gpu: $(VENV)/.mltk
	$(BIN)/python -m pip uninstall --quiet --yes onnxruntime onnxruntime-gpu
	$(PIP) onnxruntime-gpu
	$(BIN)/mltk doctor

# Pins what is in .venv now. To move to newer releases: empty the file, delete .venv, run this.
constraints: $(VENV)/.dev
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

$(VENV)/.mltk: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) torch
	$(PIP) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.mltk
	$(PIP) --editable '.[dev]'
	touch $@
