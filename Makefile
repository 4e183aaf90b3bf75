# Each target sets up what it needs in .venv. Only Python 3.11+ and a C compiler are assumed.
PYTHON ?= python3
BIN := .venv/bin
BUILD_INPUTS := setup.py pyproject.toml $(wildcard pgmcore/_kernels/*.pyx pgmcore/_kernels/*.pxd)

.PHONY: demo test test-levels test-sanitized lint docs check-wheel check-bench bench gallery clean

demo: .venv/built
	@$(BIN)/pgmcore demo

test: .venv/has-test
	$(BIN)/python -m pytest -q -n auto $(ARGS)

# The tests of vectorised kernels again, on each lower instruction set that this machine runs.
INTERFACES := io large linear plot robustness mcmc/test_metropolis.py reference/test_networks.py \
	test_cli.py test_docs.py test_examples.py
test-levels: .venv/has-test
	set -e; for level in $$($(BIN)/python -c 'from pgmcore import _kernels; print(*_kernels.AVAILABLE[:-1])'); do \
		echo "PGMCORE_SIMD=$$level"; PGMCORE_SIMD=$$level $(BIN)/python -m pytest -q -n auto \
			$(INTERFACES:%=--ignore=tests/%) -k 'not scikit_learns_checks'; \
	done

# The tests on a copy of the checkout, built with bounds checks and GCC's AddressSanitizer.
test-sanitized: .venv/has-test
	$(BIN)/pip install -q --upgrade setuptools Cython
	mkdir -p build/sanitized/main; ln -sfn $(abspath ../shared) build/sanitized/shared
	git ls-files -z | tar -c --null -T - | tar -x -C build/sanitized/main
	cd build/sanitized/main; PGMCORE_SANITIZE=1 $(abspath $(BIN))/python setup.py -q build_ext --inplace
	cd build/sanitized/main; PYTHONPATH=$$PWD PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		$(abspath $(BIN))/python -m pytest -q -n auto --capture=sys $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint pgmcore/_kernels/*.pyx pgmcore/_kernels/*.pxd
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/has-docs
	$(BIN)/python -m sphinx -q -W --keep-going -E docs build/docs

# Build a wheel in dist/ from the sdist, install it alone, and run the demo outside the checkout.
check-wheel: .venv/created
	$(BIN)/pip install -q build
	rm -rf dist; $(BIN)/python -m build > .venv/wheel.log 2>&1 || { cat .venv/wheel.log; exit 1; }
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	$(PYTHON) -m venv "$$work"; "$$work/bin/pip" install -q dist/*.whl; \
	cd "$$work"; bin/pgmcore config; bin/pgmcore demo

check-bench: .venv/has-bench
	$(BIN)/asv check --python=same

bench: .venv/has-bench
	$(BIN)/asv machine --yes
	$(BIN)/asv run --python=same $(ARGS)

# Run examples/, or those named in ARGS, and save their pictures. This needs Graphviz's dot.
gallery: .venv/has-test
	$(BIN)/python docs/gallery/make.py $(ARGS)

clean:
	rm -rf .venv .asv build dist docs/api *.egg-info pgmcore/_kernels/avx2 pgmcore/_kernels/avx512
	find pgmcore -name '*.so' -delete

.venv/created:
	$(PYTHON) -m venv .venv
	@touch $@

.venv/built: .venv/created $(BUILD_INPUTS)
ifdef WHEEL  # a wheel of this checkout, whose kernels then serve it
	$(BIN)/pip install -q $(WHEEL)
	$(BIN)/python -c 'import zipfile; wheel = zipfile.ZipFile("$(WHEEL)"); \
		wheel.extractall(members=[name for name in wheel.namelist() if name.endswith(".so")])'
else
	@echo "Installing the dependencies and compiling the kernels. This takes a few minutes."
	$(BIN)/pip install -q -e .
endif
	@touch $@

# The packages of one of pyproject.toml's extras.
.PRECIOUS: .venv/has-%
.venv/has-%: .venv/built
	$(BIN)/pip install -q $$($(BIN)/python -c 'import tomllib; \
		print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["$*"])')
	@touch $@
