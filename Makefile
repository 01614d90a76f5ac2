PYTHON ?= python3

.PHONY: demo test test-full gpu-check constraints

demo: .venv/installed
	.venv/bin/python examples/demo.py

test: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/lint-imports --no-cache
	.venv-dev/bin/mypy
	OMP_NUM_THREADS=1 .venv-dev/bin/pytest --numprocesses 2 --dist loadfile

test-full: test
	.venv-dev/bin/pytest -m full

# On your own GPU. For example: make gpu-check ADS=my-ads/ MODEL=large PARTS="engines torch"
ADS ?= examples/ads
MODEL ?= compact
PARTS ?= engines torch torch-tensorrt serve
gpu-check: .venv-gpu/installed
	.venv-gpu/bin/python benchmarks/gpu.py $(ADS) --model $(MODEL) --parts $(PARTS)

# Pins what .venv-dev holds now. Upgrade a package there first, and run the tests.
constraints:
	.venv-dev/bin/pip freeze --exclude-editable > constraints.txt

.venv/installed: EXTRAS = serve
.venv-dev/installed: EXTRAS = serve,large,fit,align,bench,tensorrt-check,dev
.venv-gpu/installed: EXTRAS = large,gpu,tensorrt,torch-tensorrt,bench
%/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 13) else "Triton needs Python 3.11 or 3.12: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --constraint constraints.txt --editable ".[$(EXTRAS)]"
	touch $@
