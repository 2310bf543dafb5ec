# Each target installs what it needs and no more: `need-X` has scripts/setup.sh install X.
# CMakePresets.json has the configurations.

VENV ?= .venv
JOBS ?= $(shell nproc)
FUZZ ?= $(patsubst tests/fuzz/%_fuzz.cc,%,$(wildcard tests/fuzz/*_fuzz.cc))
FUZZ_SECONDS ?= 120

BIN := $(abspath $(VENV))/bin
PYTHON := $(BIN)/python
MACHINE := $(shell uname -m)
CXX_FILES = $(shell find examples include src python tests -name '*.cc' -o -name '*.h')

export PATH := $(BIN):$(PATH)
export PYTHONPATH := $(CURDIR)/python
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

.NOTPARALLEL:
.PHONY: scale soak test-clients test-file-by-file test-heavy test-threads test-versions
.PHONY: build setup test test-cpp test-python test-packaging fuzz lint format demo bench clean
.PHONY: docs sdist wheel wheel-aarch64 test-wheel test-aarch64 always

CONFIGURE := cmake --log-level=WARNING --preset

build: need-build
	$(CONFIGURE) release -DPython_EXECUTABLE=$(PYTHON)
	cmake --build build/release

need-%: always
	@scripts/setup.sh $(VENV) $*

# All that .ci/run needs, at once.
setup:
	@scripts/setup.sh $(VENV) build cpp-tests clang lint test docs

test: test-cpp test-python test-packaging

build/sanitize/build.ninja: CMakePresets.json | need-cpp-tests need-clang
	$(CONFIGURE) sanitize

test-cpp: build/sanitize/build.ninja
	cmake --build build/sanitize
	ctest --test-dir build/sanitize --output-on-failure --parallel $(JOBS)

# Apart from `test`, since each needs a build of its own.
test-threads: need-cpp-tests
	$(CONFIGURE) threads
	cmake --build build/threads --target shardkeep_tests
	TSAN_OPTIONS="halt_on_error=1 suppressions=$(CURDIR)/tests/cpp/tsan.supp" \
	  setarch -R ctest --test-dir build/threads --output-on-failure --parallel $(JOBS)

test-file-by-file: need-cpp-tests
	$(CONFIGURE) file-by-file
	cmake --build build/file-by-file
	ctest --test-dir build/file-by-file --output-on-failure

test-python: need-test build
	JAX_PLATFORMS=cpu $(PYTHON) -m pytest --numprocesses $(JOBS) --dist loadfile -m "not heavy"

test-heavy: need-test build
	JAX_PLATFORMS=cpu $(PYTHON) -m pytest -m heavy tests/python tests/packaging

test-packaging: need-test build
	$(PYTHON) -m pytest --numprocesses $(JOBS) --maxschedchunk 1 -m "not heavy" tests/packaging

# The checkpointing code of MaxText, Tunix, Keras, Kauldron and Gemma, as they are on PyPI.
# With MODEL=some.safetensors it times them on that model instead.
test-clients: need-build
	scripts/test_clients.sh $(if $(MODEL),--time $(MODEL),$(ARGS))

# The oldest Python and JAX that pyproject.toml declares, and the newest that can be installed.
test-versions: need-test build
	scripts/test_versions.sh oldest python=3.11 jax==0.5.3 $(ARGS)
	scripts/test_versions.sh newest python jax $(ARGS)

# make fuzz FUZZ="msgpack record" FUZZ_SECONDS=600. An input that fails is left in build/fuzz.
# Without -entropic=0, libFuzzer spends most of its time ranking inputs.
fuzz: need-clang need-fuzz build
	$(CONFIGURE) fuzz
	cmake --build build/fuzz
	$(PYTHON) tests/fuzz/seeds.py build/fuzz/inputs
	cd build/fuzz && for name in $(FUZZ); do \
	  tests/fuzz/$${name}_fuzz -max_total_time=$(FUZZ_SECONDS) -timeout=20 -rss_limit_mb=2048 -entropic=0 \
	    inputs/$$name || exit; \
	done

lint: need-lint build build/sanitize/build.ninja
	@clang-format --dry-run --Werror $(CXX_FILES)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	@cp python/shardkeep/_core.pyi build/_core.pyi
	cmake --build build/release --target stubs
	@diff -u build/_core.pyi python/shardkeep/_core.pyi || \
	  { echo "python/shardkeep/_core.pyi was out of date: commit the new one."; exit 1; }
	$(PYTHON) -m mypy
	$(PYTHON) scripts/tidy.py --jobs $(JOBS)

format: need-format
	@clang-format -i $(CXX_FILES)
	$(PYTHON) -m ruff check --fix-only
	$(PYTHON) -m ruff format

# The demo saves a few kilobytes, so it has an unoptimised copy of the package, which compiles in a
# fraction of the time. Nothing else uses that copy.
demo: need-demo
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-build-isolation --no-deps \
	  --no-compile --upgrade --target build/demo/installed . -Cbuild-dir=build/demo \
	  -Ccmake.define.CMAKE_CXX_FLAGS_RELEASE=-DNDEBUG -Ccmake.define.SHARDKEEP_UNITS=2
	PYTHONPATH=build/demo/installed $(PYTHON) examples/resume.py

docs: need-docs build
	$(PYTHON) -m mkdocs build --strict

# Long runs of the crash tests. The power cuts come last, since they need root.
soak: need-soak need-cpp-tests build
	$(PYTHON) tests/soak/kill_loop.py --kills 1000 --folder build
	$(PYTHON) tests/soak/lost_hosts.py --kills 200 --folder build
	$(CONFIGURE) optimised-tests
	cmake --build build/optimised-tests --target shardkeep_tests
	SHARDKEEP_SIMULATION_SEEDS=10 build/optimised-tests/tests/cpp/shardkeep_tests \
	  --gtest_filter='*Simulation*'
	$(PYTHON) tests/soak/power_cuts.py --cuts 100 --folder build

# Thousands of simulated processes; see docs/benchmarks.md.
scale: need-cpp-tests
	$(CONFIGURE) optimised-tests
	cmake --build build/optimised-tests --target shardkeep_scale
	for job in 64 1024 4096 "4096 compressed" "4096 recovery"; do \
	  build/optimised-tests/tests/scale/shardkeep_scale build $$job || exit; \
	done

# make bench ARGS="--rows large-save --repeats 5"
bench: need-bench build
	$(PYTHON) -m bench $(ARGS)

sdist: need-sdist
	$(PYTHON) -m build --sdist --no-isolation

# These four need micromamba.
wheel: need-wheel
	scripts/build_wheel.sh $(MACHINE)

wheel-aarch64: need-wheel
	scripts/build_wheel.sh aarch64

test-wheel: wheel
	scripts/test_wheel.sh $(MACHINE)

test-aarch64: need-emulator wheel-aarch64
	scripts/test_aarch64.sh
	scripts/test_wheel.sh aarch64

clean:
	rm -rf build dist python/shardkeep/*.so
