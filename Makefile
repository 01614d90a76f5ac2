PYTHON ?= python$(file < .python-version)

.PHONY: demo test test-full browser weights gpu-check constraints

demo: .venv/installed
	.venv/bin/python examples/demo.py

test: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/lint-imports --no-cache
	.venv-dev/bin/mypy
	OMP_NUM_THREADS=1 .venv-dev/bin/pytest --numprocesses 2 --dist loadfile

test-full: test browser
	.venv-dev/bin/adsight install-triton --runtime torch-cpu
	.venv-dev/bin/pytest -m full

# Chromium and axe-core, for the tests of pages. Outside Debian, install chromium and npm yourself first.
APT_GET = $(if $(filter 0,$(shell id -u)),,sudo )apt-get
MISSING = $(strip $(foreach program,chromium npm,$(if $(shell command -v $(program)),,$(program))))
browser: .venv-dev/installed
	$(if $(MISSING),$(APT_GET) update && $(APT_GET) install --yes --no-install-recommends $(MISSING) fonts-liberation)
	npm install --silent --no-save --no-package-lock --ignore-scripts --prefix .venv-dev axe-core@4.14.2

# Makes the shipped presets again, in adsight/bundles. It resumes: make weights DATA=path/to/data
TRAIN = .venv-dev/bin/adsight-train
weights: runs/bundles/compact/evaluation.json runs/bundles/large/evaluation.json
	rm -rf adsight/bundles/compact adsight/bundles/large
	cp -r runs/bundles/compact adsight/bundles/compact
	.venv-dev/bin/adsight-export heads runs/bundles/large --out adsight/bundles/large
	$(TRAIN) defects --data $(DATA) --out adsight/screen/detectors.json

# Every step runs each time: it returns soon if it is done, and refuses a checkpoint that other data made.
runs/bundles/%/evaluation.json: detector encoder reader
	rm -rf $(@D)
	$(TRAIN) all --data $(DATA) --preset $* --detector runs/detector --out $(@D)
	$(TRAIN) evaluate --data $(DATA) --model $(@D) --record > /dev/null

.PHONY: detector encoder reader
detector: .venv-dev/installed
	$(if $(DATA),,$(error name the data: make weights DATA=path/to/data))
	mkdir -p runs/0.1.0
	git archive 9338c0c:adsight/bundles/compact | tar -x -C runs/0.1.0
	$(TRAIN) detector --data $(DATA) --start-from runs/0.1.0 --run runs/detector

encoder: .venv-dev/installed
	$(TRAIN) encoder --data $(DATA)

reader: .venv-dev/installed
	$(TRAIN) reader --data $(DATA) --out adsight/screen/ocr_scales.npz

# On your own GPU. For example: make gpu-check ADS=my-ads/ MODEL=large PARTS="engines torch"
ADS ?= examples/ads
MODEL ?= compact
PARTS ?= nvjpeg graphs torch eager engines serve torch-tensorrt
# The first run builds an image and engines, which the script's own eight minutes leave no room for.
MINUTES ?= 120
gpu-check: .venv-gpu/installed
	.venv-gpu/bin/python benchmarks/gpu.py $(ADS) --model $(MODEL) --minutes $(MINUTES) --parts $(PARTS)

# Pins what .venv-dev holds now. Upgrade a package there first, and run the tests.
constraints:
	.venv-dev/bin/pip freeze --exclude-editable > constraints.txt

.venv/installed: EXTRAS = serve
.venv-dev/installed: EXTRAS = serve,large,fit,align,bench,tensorrt-check,dev
.venv-gpu/installed: EXTRAS = large,gpu,tensorrt,torch-tensorrt,bench
# Torch-TensorRT is a release behind the pinned PyTorch.
.venv/installed .venv-dev/installed: PINS = --constraint constraints.txt
%/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear $*
	$*/bin/pip install --quiet $(PINS) --editable ".[$(EXTRAS)]"
	$(if $(findstring serve,$(EXTRAS)),$*/bin/adsight install-triton)
	touch $@
