PYTHON ?= python3
# Cluster tests mostly wait, so more processes than cores pay off.
PROCESSES ?= 5
BIN := .venv/bin
BASE := examples/gitops/kustomize/base
UV := $(BIN)/uv
COMPILE := $(UV) pip compile pyproject.toml --quiet --universal --python-version 3.11 --generate-hashes --no-header
PYTEST := $(BIN)/pytest --ignore=tests/engines --ignore=tests/ecosystem --dist=loadgroup --durations=10
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: help setup image demo test test-all test-unit test-faults test-engines test-ecosystem bench lint generate lock

help: ## List what a contributor does
	@grep -hE '^[a-z0-9-]+:.*## ' Makefile | sed -E 's/:.*## /\t/' | expand -t 16

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==0.13.15

# Containers mount .venv read-only and cannot cache bytecode, so it is compiled here.
.venv/installed: requirements/dev.lock pyproject.toml | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements/dev.lock
	$(UV) pip install --quiet --python $(BIN)/python --no-deps --editable .
	touch $@

setup: .venv/installed ## Install the locked Python packages into .venv

image: setup ## Fetch what the testbed needs, and build the operator's image for it
	$(BIN)/python -m testbed.artifacts.operator_image

demo: setup ## Serve a prompt and run a Ray task on a local cluster; KEEP=1 leaves it up
	$(BIN)/python -m testbed.demo $(if $(KEEP),--keep)

# Ray gives up if it is short of CPU as it starts, so few tests run beside it. Each process starts one kind of cluster.
test: CHOSEN := not slow
test: ## Run the unit, control-plane and end-to-end tests, but for the slow ones
test-all: CHOSEN := slow or not slow
test-all: ## Run every test that needs no download of gigabytes, as CI does
test test-all: setup
	$(PYTEST) --numprocesses=3 -m "($(CHOSEN)) and (ray or not (e2e or control_plane))"
	$(PYTEST) --numprocesses=4 -m "($(CHOSEN)) and control_plane and not e2e"
	$(PYTEST) --numprocesses=$(PROCESSES) -m "($(CHOSEN)) and e2e and not ray"

test-unit: setup ## Run only the quick tests, which need no cluster and no download
	$(BIN)/pytest tests/api tests/specs tests/ports tests/manifests tests/plan tests/controller tests/cli tests/trainer \
	  tests/golden tests/choosing --ignore=tests/cli/test_install.py --numprocesses=2

test-faults: setup ## Try every crash of the operator and every edit to its objects, not a sample
	WORKERPOOL_ALL_FAULTS=1 $(BIN)/pytest tests/control_plane/test_faults.py tests/control_plane/test_every_edit.py

test-engines: setup ## Serve with the real SGLang and vLLM on the CPU (10 GB of downloads)
	$(BIN)/python -m testbed.artifacts.real_engines
	$(BIN)/pytest tests/engines --verbose -rP --show-capture=stdout

test-ecosystem: setup ## Run with Argo CD, Traefik and Kubernetes 1.30, and upgrade the last release with Helm
	$(BIN)/python -m testbed.artifacts.ecosystem
	$(BIN)/pytest tests/ecosystem --verbose

bench: setup ## Measure speed and memory on simulated nodes; CASES="a b" picks some
	$(BIN)/python -m benchmarks $(CASES)

lint: setup ## Run ruff, mypy, import-linter and the limit on complexity
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m testbed.complexity

generate: setup ## Write the CRD, the JSON Schema, the API reference, the Kustomize base and the golden files
	$(BIN)/workerpool crd > crds/workerpools.workerpool.dev.yaml
	cp crds/workerpools.workerpool.dev.yaml charts/workerpool/files/crd.yaml
	$(BIN)/workerpool schema > docs/workerpool.schema.json
	$(BIN)/workerpool schema --markdown > docs/api.md
	PATH="$$($(BIN)/python -m testbed.tools):$$PATH" $(BASE)/render.sh > $(BASE)/operator.yaml
	$(BIN)/python -m tests.golden.rendering

lock: $(UV) ## Lock the dependencies again after a change to pyproject.toml
	$(COMPILE) --group dev -o requirements/dev.lock
	$(COMPILE) --constraint requirements/dev.lock --no-annotate -o requirements/operator.lock
