# Every path here is relative, so the checkout's own path may hold spaces.
PYTHON ?= python3
VENV_PYTHON := .venv/bin/python
PIP_INSTALL := $(VENV_PYTHON) -m pip install --quiet --disable-pip-version-check --editable
# pip leaves an editable install uncompiled, and under PYTHONDONTWRITEBYTECODE every start would pay for it.
BYTE_COMPILE := $(VENV_PYTHON) -m compileall -q spar
MANDELBROT = $(VENV_PYTHON) -m spar run --device $(1) apps/mandelbrot.py
DEMO_OPTIONS ?= --size 2000 --iterations 5000

# cuda13, cuda12 or nothing. CUDA 13 needs driver 580, and has dropped the cards before Turing (7.5).
CUDA := $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null | \
	awk -F, 'NR == 1 && $$1 + 0 >= 525 { print (($$1 + 0 >= 580 && $$2 + 0 >= 7.5) ? "cuda13" : "cuda12") }')
DEMO_READY := .venv/demo-$(or $(CUDA),cpu).installed
TEST_READY := .venv/test-$(or $(CUDA),cpu).installed

.PHONY: demo test test-free-threaded lint

demo: $(DEMO_READY)
	@device=cpu; \
	if [ -z "$(CUDA)" ]; then \
		echo "Rendering on the CPU: found no NVIDIA driver for CUDA 12 or later."; \
	elif $(call MANDELBROT,cuda) --size 8 --iterations 8 --output .venv/probe.png >.venv/probe.log 2>&1; then \
		echo "Rendering on the GPU."; device=cuda; \
	else \
		echo "Rendering on the CPU: a trial run on the GPU failed (see .venv/probe.log)."; \
	fi; \
	$(call MANDELBROT,$$device) $(DEMO_OPTIONS) --output out/mandelbrot.png

test: $(TEST_READY)
	$(VENV_PYTHON) -m pytest

# Without OpenCV, Dask and Spark, which need builds that may be missing. Importing PyOpenCL would turn the GIL back on.
test-free-threaded: PYTHON = python3.14t
test-free-threaded:
	$(PYTHON) -m venv .venv/free-threaded
	.venv/free-threaded/bin/python -m pip install --quiet --editable ".[dev]" pillow
	PYTHON_GIL=0 .venv/free-threaded/bin/python -m pytest

lint: $(TEST_READY)
	$(VENV_PYTHON) -m ruff check
	$(VENV_PYTHON) -m ruff format --check
	$(VENV_PYTHON) -m mypy

# A failed install of the CUDA packages leaves the CPU to work with.
$(DEMO_READY): pyproject.toml | .venv/bin/pip
	@echo "Installing spar into .venv ..."
	@{ [ -n "$(CUDA)" ] && $(PIP_INSTALL) ".[apps,$(CUDA)]"; } || $(PIP_INSTALL) ".[apps]"
	@$(BYTE_COMPILE)
	@touch $@

# `dev` brings CUDA 13's compiler for machines without a GPU; with one, the driver decides the version.
$(TEST_READY): pyproject.toml | .venv/bin/pip
	@echo "Installing spar and its test tools into .venv ..."
	@{ [ -n "$(CUDA)" ] && $(PIP_INSTALL) ".[apps,dask,spark,test,$(CUDA)]"; } || $(PIP_INSTALL) ".[apps,dask,spark,dev]"
	@$(BYTE_COMPILE)
	@touch $@

.venv/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "spar needs Python 3.11 or later. Name one: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv .venv
