PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint reference rankers

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: .venv/installed
	rm -rf saved/demo
	$(BIN)/python run_recbole_rgcf.py --dataset=ml-100k --output=saved/demo
	$(BIN)/python run_recbole_rgcf.py --mode=recommend --saved=saved/demo --users=1,2 --count=5

test: .venv/installed
	$(BIN)/pytest -n 2 --dist=loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/installed
	$(BIN)/python -m scripts.reference

rankers: .venv/installed
	for task in ranking rating; do \
	  $(BIN)/recbole-rgcf --mode=meta-train --task=$$task --seed=2020 \
	    --ranker=recbole_rgcf/properties/meta/$$task.safetensors || exit; \
	done
	$(BIN)/recbole-rgcf --mode=meta-train --database=shipped-temporal --seed=2020 \
	  --ranker=recbole_rgcf/properties/meta/temporal.safetensors
