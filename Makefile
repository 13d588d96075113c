PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
RUN ?= runs/$(shell date +%Y%m%d-%H%M%S)
# Expanded once, so that every command of a recipe gets the same folder.
RUN := $(RUN)
DATA := $(if $(TREEBANK),--data.name auto --data.root "$(TREEBANK)")

.PHONY: install test lint run

install: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

test: $(READY)
	$(BIN)/pytest $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Trains on the folder TREEBANK, or else on CRAFT, which it downloads.
run: $(READY)
	$(BIN)/chartless fit --config treebank-quick $(DATA) --output "$(RUN)" $(ARGS)
	echo "The mutant mice did not develop tumors ." | $(BIN)/chartless parse "$(RUN)" --tokenized
