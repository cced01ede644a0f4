PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --constraint requirements.lock
# PyPI's torch for Linux brings gigabytes of CUDA. TORCH_INDEX may name an index with a CPU build instead.
TORCH_INDEX ?=
# One thread for each of the two processes. The tests start many more, and none should compile the sources anew.
PYTEST := OMP_NUM_THREADS=1 ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS=1 PYTHONDONTWRITEBYTECODE= \
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo lint test quick-test viewer-test bench faults docs lock

demo: .venv/installed
	$(BIN)/ldct-node demo $(if $(EXAM),--exam "$$EXAM") $(if $(STAY),--stay)

lint: .venv/installed-dev node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	node_modules/.bin/eslint .
	node_modules/.bin/tsc --checkJs

test: lint
	$(PYTEST) --durations 25

# The rules, the database, the receiver and the console, without the tests that analyse whole chests.
QUICK := acquisitions assemble cavities configuration edits geometry layout lung_rads programme_console purpose \
	receiver review rule_properties storage training upgrade users
quick-test: .venv/installed-dev node_modules
	$(PYTEST) $(QUICK:%=tests/test_%.py)

viewer-test: .venv/installed-dev
	$(BIN)/pytest -m viewer

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks.speed "$${DATA:?name a data folder with whole scans, as DATA=folder}"

faults: .venv/installed-dev
	$(BIN)/python -m benchmarks.faults

docs: .venv/installed
	sed -i '/^## Reference$$/q' docs/configuration.md
	$(BIN)/python -c 'from dicom_node.admin.template import reference; print("", *reference(), sep="\n", end="")' >> docs/configuration.md

lock: .venv/installed-bench
	$(BIN)/python -m pip freeze --all --exclude-editable --exclude pip --exclude ldct-node | sed 's/+cpu$$//' > requirements.lock

node_modules: package-lock.json
	npm ci --no-audit --no-fund
	touch $@

.venv/installed: pyproject.toml requirements.lock
	$(BIN)/python -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null || $(PYTHON) -m venv --clear .venv
	$(if $(TORCH_INDEX),$(INSTALL) --no-deps --index-url '$(TORCH_INDEX)' torch)
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev .venv/installed-bench: .venv/installed-%: .venv/installed
	$(INSTALL) --editable '.[$*]'
	touch $@
