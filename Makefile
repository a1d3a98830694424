# Each target installs what it needs (see scripts/install.sh). Every build is of the whole
# workspace, since building one package would resolve other features and compile DataFusion again.

export CARGO_TARGET_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/frazil/target
CARGO := scripts/cargo.sh
WORKSPACE := --workspace --locked
PYTHON := bin=$$(scripts/install.sh python) && "$$bin/python"
PYTEST := $(PYTHON) -m pytest
RELEASE_PYTEST := export FRAZIL_BIN="$(CARGO_TARGET_DIR)/release/frazil" && $(PYTEST) --timeout 0 -s

.PHONY: help demo example deb build release test lint bench lake-bench cdc-bench crash-campaign cdc-campaign \
	differential-campaign write-campaign query-campaign memory-campaign lake-campaign \
	chaos-campaign cluster-campaign fuzz soak restart-check engines-check superset-check install-check
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-23s%s\n", $$1, $$2 }' Makefile

demo: build ## Stream orders from Kafka through a view into Iceberg
	"$(CARGO_TARGET_DIR)/debug/frazil" demo $(ARGS)

example: build ## Run one of examples/, as in: make example NAME=fleet
	export PYTHONPATH=tests && $(PYTHON) examples/watch.py $(NAME)

deb: ## Build a Debian package, with RocksDB compiled in
	scripts/install.sh compiler
	env -u ROCKSDB_LIB_DIR cargo build $(WORKSPACE) --release --target-dir "$(CARGO_TARGET_DIR)/deb"
	packaging/deb.sh "$(CARGO_TARGET_DIR)/deb/release/frazil" "$(CARGO_TARGET_DIR)"

build: ## Build with the dev profile
	$(CARGO) build $(WORKSPACE)

release: ## Build with optimisation
	$(CARGO) build $(WORKSPACE) --release

test: build ## Run the unit tests, the SQL suites and the end-to-end tests
	$(CARGO) test $(WORKSPACE)
	$(PYTEST) $(ARGS)

lint: ## Check the formatting, lints and types of all Rust and Python
	cargo fmt --all --check
	$(CARGO) clippy $(WORKSPACE) --all-targets --all-features -- -D warnings
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

bench: release ## Measure Frazil beside Flink, Postgres and DuckDB
	export PYTHONPATH=tests && $(PYTHON) bench/run.py $(ARGS)

lake-bench: release ## Measure how fresh Iceberg tables are, and how fast they are read
	$(PYTHON) bench/lake.py $(ARGS)

cdc-bench: release ## Measure a capture of Postgres beside COPY and a logical subscriber
	export PYTHONPATH=tests && $(PYTHON) bench/cdc.py $(ARGS)

cdc-campaign: release ## Kill Frazil or its upstream 100 times, for Postgres and for MySQL
	$(RELEASE_PYTEST) tests/test_cdc_faults.py tests/test_mysql_cdc.py -k either_side --kills 100 \
		--seed random $(ARGS)

crash-campaign: build ## Kill a loaded server 50 times, and count every event
	$(PYTEST) tests/test_crash.py --kills 50 --seed random --timeout 0 $(ARGS)

differential-campaign: release ## Compare 10,000 random views with Postgres, under writes and kills
	$(RELEASE_PYTEST) tests/test_generated_views.py --views 10000 --seed random $(ARGS)

write-campaign: build ## Compare views of every type with Postgres over many more random writes
	$(PYTEST) tests/test_differential.py --rounds 100 --seed random --timeout 0 $(ARGS)

query-campaign: release ## Compare 100,000 random queries with Postgres
	$(RELEASE_PYTEST) tests/test_generated_queries.py --queries 100000 --seed random $(ARGS)

memory-campaign: release ## Stay inside 1 GiB with more state than that, a hot key and a huge join
	$(RELEASE_PYTEST) tests/test_memory.py --full-size $(ARGS)

lake-campaign: release ## Write 50 million rows, 1,000 partitions and 1,000 commits to Iceberg
	$(RELEASE_PYTEST) tests/test_iceberg_scale.py --full-size $(ARGS)

chaos-campaign: release ## Put Kafka, a capture, views and sinks through 500 faults
	$(RELEASE_PYTEST) tests/test_chaos.py --faults 500 --seed random $(ARGS)

cluster-campaign: release ## Put three nodes through 200 faults, with each kind of checkpoint
	$(RELEASE_PYTEST) tests/test_cluster_chaos.py --cluster-faults 200 --seed random $(ARGS)

fuzz: ## Fuzz the SQL parser and planner, and the readers of values, messages and change logs
	fuzz/run.sh $(or $(ARGS),600)

soak: release ## See memory, disk, open files and Iceberg files level off in an hour under load
	$(RELEASE_PYTEST) tests/check_soak.py $(ARGS)

restart-check: release ## Time a restart after kill -9, with 10 GB of state
	export PYTHONPATH=tests FRAZIL_BIN="$(CARGO_TARGET_DIR)/release/frazil" && \
		$(PYTHON) bench/restart.py $(ARGS)

install-check: ## Run the demo from cargo install of a git URL, and from a Debian package
	$(PYTEST) tests/check_install.py --timeout 0 -s $(ARGS)

engines-check: build ## Share tables with Spark, Trino and Hive; keep them in MinIO, GCS and Azure
	$(PYTEST) tests/check_engines.py tests/check_stores.py --timeout 0 $(ARGS)

superset-check: build ## Chart a materialized view in Apache Superset
	$(PYTEST) tests/check_superset.py --timeout 0 $(ARGS)
