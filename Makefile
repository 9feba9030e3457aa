# The version that .python-version names if it is installed, else the first that is new enough.
VERSION := $(shell cat .python-version)
IS_NEW_ENOUGH := import sys; sys.exit(sys.version_info < tuple(map(int, "$(VERSION)".split("."))))
CANDIDATES = python$(VERSION) python3 $(notdir $(wildcard $(addsuffix /python3.??,$(subst :, ,$(PATH)))))
PYTHON ?= $(shell for name in $(CANDIDATES); do \
	$$name -c '$(IS_NEW_ENOUGH)' 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin
LOCK := requirements-dev.txt
INSTALL := $(BIN)/pip install --quiet --constraint $(LOCK)
COMPOSE ?= docker compose

.PHONY: demo up up-demo generated quick test lint faults bench lock lowest

demo: .venv/coclick-installed
	$(BIN)/coclick demo

# The whole deployment, in Docker.
up: .env
	mkdir -p config
	$(COMPOSE) up --build --wait

up-demo: up
	$(COMPOSE) --profile demo run --build --rm demo

.env:
	umask 077; for name in REDIS_PASSWORD GRAFANA_PASSWORD COCLICK_TOKEN; do \
		echo "$$name=$$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"; done > $@

generated: .venv/installed
	$(BIN)/python -m coclick.formats.writers.json_schemas docs/schemas
	$(BIN)/python deploy/grafana/dashboard.py > deploy/grafana/provisioning/dashboards/coclick.json

# The fast tests, which need no server, browser or real data.
quick: lint
	$(BIN)/pytest --quick --quiet -r fE --numprocesses auto --maxprocesses 4 --dist loadfile

test: lint
	$(BIN)/pytest --numprocesses 3 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The long run of the fault suite. `make test` has a short one.
faults: .venv/installed
	PYTHONPATH=deploy/local $(BIN)/python -m tests.faults.soak $(ARGS)

# A peer that has no wheel for this platform is skipped by the benchmarks that use it.
bench: .venv/installed
	-$(INSTALL) --only-binary :all: --requirement benchmarks/requirements.txt
	PYTHONPATH=deploy/local $(BIN)/python -m benchmarks $(ARGS)

lock: .venv/installed
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version $(VERSION) --no-header --no-annotate \
		--extra dev --output-file $(LOCK) pyproject.toml

# The quick tests, on the lowest versions that pyproject.toml allows.
lowest: .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip compile --quiet --resolution lowest-direct --extra msk --extra registry pyproject.toml \
		| $(BIN)/uv pip install --quiet --python .venv/lowest --constraint - --editable '.[dev]'
	.venv/lowest/bin/pytest --quick --quiet -r fE $(ARGS)

# With the tools that test and check it.
.venv/installed: .venv/coclick-installed
	$(INSTALL) --editable '.[dev]'
	touch $@

.venv/coclick-installed: pyproject.toml $(LOCK)
	@$(or $(PYTHON),false) -c '$(IS_NEW_ENOUGH)' \
		|| { echo "coclick needs Python $(VERSION) or newer: install it, or give PYTHON=PATH" >&2; false; }
	@$(BIN)/python -c '$(IS_NEW_ENOUGH)' 2>/dev/null && test -x $(BIN)/pip \
		|| $(PYTHON) -m venv --clear .venv
	$(INSTALL) --editable .
	touch $@
