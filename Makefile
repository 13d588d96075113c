PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
RUN ?= runs/$(shell date +%Y%m%d-%H%M%S)
# Expanded once, so that every command of a recipe gets the same folder.
RUN := $(RUN)
# Test processes. With 0, tests run in pytest's own, as a debugger needs.
JOBS ?= 2
# A file's tests stay in one process, so that the models which they share are trained once.
PYTEST := $(BIN)/pytest --numprocesses $(JOBS) --dist loadfile

.PHONY: install test test-all lint docs reference run

install: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

test: $(READY)
	$(PYTEST) -m "not slow" $(ARGS)

test-all: test
	$(PYTEST) -m slow $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the manual into site/. A broken link or anchor, or a page missing from mkdocs.yml, fails the build.
docs: $(READY)
	$(BIN)/mkdocs build --strict

# Rewrites the generated parts of the manual: the commands, the API, and the tables of results.
reference: $(READY)
	$(BIN)/python docs/tools/generate.py
	$(BIN)/python docs/tools/results.py

# Trains on a random grammar, which needs no download, or else on the folder TREEBANK.
run: $(READY)
ifdef TREEBANK
	$(BIN)/chartless fit --config treebank-quick --data.name auto --data.root "$(TREEBANK)" --output "$(RUN)" $(ARGS)
	echo "The mutant mice did not develop tumors ." | $(BIN)/chartless parse "$(RUN)" --tokenized
else
	$(BIN)/chartless fit --config pcfg-quick --output "$(RUN)" $(ARGS)
	@echo "To call chartless by name, first run: . $(BIN)/activate"
endif
	@echo 'An English parser is ready to use: echo "Who did you say was coming?" | $(BIN)/chartless parse english'
