PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-integration test-install test-lowest lint bench

demo: $(VENV)/installed
	$(BIN)/cubefactor simulate demo/scene.hdr --overwrite
	$(BIN)/cubefactor run configs/demo.yaml --overwrite
	$(BIN)/cubefactor nbmf demo/scene.hdr --window 0,0,64,64 -k 8 -o demo/nbmf --overwrite
	@echo "The reports are demo/unmix/report.html and demo/nbmf/report.html"

test: $(VENV)/installed-test
	$(BIN)/pytest -q -n 2 --dist loadfile

# Needs chromium, Slurm and SeaweedFS: see docs/architecture.md.
test-integration: $(VENV)/installed-test $(VENV)/installed-s3
	$(BIN)/pytest -q -m integration

test-install:
	PYTHON=$(PYTHON) bash .ci/install-check

test-lowest: $(VENV)/installed-lint
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --quiet --python .venv-lowest --resolution lowest-direct -e '.[test]'
	.venv-lowest/bin/pytest -q -n 2 --dist loadfile

lint: $(VENV)/installed-lint $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers are to run at their best, whatever the shell says about OpenBLAS.
bench: $(VENV)/installed-test
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[$*]'
	@touch $@

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e .
	@touch $@
