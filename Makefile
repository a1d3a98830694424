# Each target installs what it needs (see scripts/install.sh). Every build is of the whole
# workspace, since building one package would resolve other features and compile DataFusion again.

export CARGO_TARGET_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/frazil/target
CARGO := scripts/cargo.sh
WORKSPACE := --workspace --locked
PYTHON := bin=$$(scripts/install.sh python) && "$$bin/python"
PYTEST := $(PYTHON) -m pytest

.PHONY: help demo build release test lint bench crash-campaign differential-campaign query-campaign \
	superset-check
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-23s%s\n", $$1, $$2 }' Makefile

demo: build ## Stream orders from Kafka through a view into Iceberg
	"$(CARGO_TARGET_DIR)/debug/frazil" demo $(ARGS)

build: ## Build with the dev profile
	$(CARGO) build $(WORKSPACE)

release: ## Build with optimisation
	$(CARGO) build $(WORKSPACE) --release

test: build ## Run the unit tests, the SQL suites and the end-to-end tests
	$(CARGO) test $(WORKSPACE)
	$(PYTEST) $(ARGS)

lint: ## Check the formatting, lints and types of all Rust and Python
	cargo fmt --all --check
	$(CARGO) clippy $(WORKSPACE) --all-targets -- -D warnings
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

bench: release ## Measure the way from JSON orders to Iceberg
	$(PYTHON) bench/orders.py $(ARGS)

crash-campaign: build ## Kill a loaded server 50 times, and count every event
	$(PYTEST) tests/test_crash.py --kills 50 --seed random --timeout 0 $(ARGS)

differential-campaign: build ## Compare views with Postgres over many more random writes
	$(PYTEST) tests/test_differential.py --rounds 100 --seed random --timeout 0 $(ARGS)

query-campaign: release ## Compare 100,000 random queries with Postgres
	export FRAZIL_BIN="$(CARGO_TARGET_DIR)/release/frazil" && \
	$(PYTEST) tests/test_generated_queries.py --queries 100000 --seed random --timeout 0 -s $(ARGS)

superset-check: build ## Chart a materialized view in Apache Superset
	$(PYTEST) tests/check_superset.py --timeout 0 $(ARGS)
