# Each target sets up what it needs, in .venv, with the versions in constraints.txt.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
ISOLATED := $(BIN)/python -m pip install --quiet --no-deps --upgrade --target
LOWEST := $(VENV)/lowest/bin/python

.PHONY: gpu gpu-check demo docs test test-all lint test-install test-lowest runtimes browser node-example constraints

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
	$(BIN)/mypy --strict src examples/*/src
	$(BIN)/lint-imports

# The manual as a site with search, in build/site. A broken link fails it.
docs: $(VENV)/.mltk
	$(ISOLATED:--no-deps=) $(VENV)/mkdocs mkdocs==1.6.1
	rm -rf build/manual && mkdir -p build/manual
	git ls-files . ':!tests/stored' | tar -cf - -T - | tar -xf - -C build/manual
	PYTHONPATH=$(VENV)/mkdocs $(BIN)/python -m mkdocs build --quiet

# The wheel, a git URL of HEAD and two plugin packages, each installed and run outside the checkout.
test-install:
	PYTHON=$(PYTHON) bash .ci/install

# The tests again, in a venv of their own with each dependency at its floor, but for those in KEEP.
test-lowest:
	$(PYTHON) -m venv $(VENV)/lowest
	$(PYTHON) .ci/floors.py $(KEEP) > $(VENV)/lowest/floors.txt
	$(LOWEST) -m pip install --quiet --requirement $(VENV)/lowest/floors.txt --editable .
	$(LOWEST) -m pytest --numprocesses auto --maxprocesses 4 \
		--ignore tests/plugins/encoders -k 'not schemathesis' $(TESTS)

# Other runtimes, which the tests run exported files on if they are there. The oldest has wheels
# up to Python 3.12.
runtimes: $(VENV)/.mltk
	$(ISOLATED) $(VENV)/runtimes/numpy numpy==1.26.4
	$(ISOLATED) $(VENV)/runtimes/1.17 onnxruntime==1.17.0
	$(ISOLATED) $(VENV)/runtimes/1.21 onnxruntime==1.21.0
	npm install --silent --prefix $(VENV)/runtimes/web onnxruntime-web@1.31.1

# With these two, the tests also drive the served page and run examples/node.
browser:
	bash .ci/browser

# onnxruntime-node's install script only downloads its CUDA libraries.
node-example:
	cd examples/node && npm install --silent --ignore-scripts --no-package-lock

# The two builds overwrite each other's files, and removing one breaks the other, so both go first.
gpu: $(VENV)/.mltk
	$(BIN)/python -m pip uninstall --quiet --yes onnxruntime onnxruntime-gpu
	$(PIP) onnxruntime-gpu
	$(BIN)/mltk doctor

# Trains, exports, verifies, times and serves every family, or those in FAMILIES, on DEVICE.
DEVICE ?= cuda
gpu-check: $(if $(filter cuda,$(DEVICE)),gpu,$(VENV)/.mltk)
	$(BIN)/mltk gpu-check --device $(DEVICE) $(FAMILIES)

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
