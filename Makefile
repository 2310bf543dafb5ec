# Each target does all the set-up that it needs. CMakePresets.json has the configurations.

VENV ?= .venv
JOBS ?= $(shell nproc)
FUZZ ?= $(patsubst tests/fuzz/%_fuzz.cc,%,$(wildcard tests/fuzz/*_fuzz.cc))
FUZZ_SECONDS ?= 120

BIN := $(abspath $(VENV))/bin
PYTHON := $(BIN)/python
CXX_FILES = $(shell find examples include src python tests -name '*.cc' -o -name '*.h')

export PATH := $(BIN):$(PATH)
export PYTHONPATH := $(CURDIR)/python
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

.NOTPARALLEL:
.PHONY: scale soak test-clients test-file-by-file test-heavy test-threads test-versions
.PHONY: build setup test test-cpp test-python test-packaging fuzz lint format demo bench wheel clean

CONFIGURE := cmake --log-level=WARNING --preset

build: setup
	$(CONFIGURE) release -DPython_EXECUTABLE=$(PYTHON)
	cmake --build build/release

setup:
	@scripts/setup.sh $(VENV)

test: test-cpp test-python test-packaging

build/sanitize/build.ninja: CMakePresets.json | setup
	$(CONFIGURE) sanitize

test-cpp: build/sanitize/build.ninja
	cmake --build build/sanitize
	ctest --test-dir build/sanitize --output-on-failure --parallel $(JOBS)

# Apart from `test`, since each needs a build of its own.
test-threads: setup
	$(CONFIGURE) threads
	cmake --build build/threads --target shardkeep_tests
	TSAN_OPTIONS="halt_on_error=1 suppressions=$(CURDIR)/tests/cpp/tsan.supp" \
	  setarch -R ctest --test-dir build/threads --output-on-failure --parallel $(JOBS)

test-file-by-file: setup
	$(CONFIGURE) file-by-file
	cmake --build build/file-by-file
	ctest --test-dir build/file-by-file --output-on-failure

test-python: build
	JAX_PLATFORMS=cpu $(PYTHON) -m pytest --numprocesses $(JOBS) --dist loadfile -m "not heavy"

test-heavy: build
	JAX_PLATFORMS=cpu $(PYTHON) -m pytest -m heavy tests/python tests/packaging

test-packaging: build
	$(PYTHON) -m pytest --numprocesses $(JOBS) --maxschedchunk 1 -m "not heavy" tests/packaging

# The checkpointing code of MaxText, Tunix, Keras, Kauldron and Gemma, as they are on PyPI.
# With MODEL=some.safetensors it times them on that model instead.
test-clients: setup
	scripts/test_clients.sh $(if $(MODEL),--time $(MODEL),$(ARGS))

# The oldest Python and JAX that pyproject.toml declares, and the newest that can be installed.
test-versions: build
	scripts/test_versions.sh oldest python=3.11 jax==0.5.3 $(ARGS)
	scripts/test_versions.sh newest python jax $(ARGS)

# make fuzz FUZZ="msgpack record" FUZZ_SECONDS=600. An input that fails is left in build/fuzz.
# Without -entropic=0, libFuzzer spends most of its time ranking inputs.
fuzz: build
	$(CONFIGURE) fuzz
	cmake --build build/fuzz
	$(PYTHON) tests/fuzz/seeds.py build/fuzz/inputs
	cd build/fuzz && for name in $(FUZZ); do \
	  tests/fuzz/$${name}_fuzz -max_total_time=$(FUZZ_SECONDS) -timeout=20 -rss_limit_mb=2048 -entropic=0 \
	    inputs/$$name || exit; \
	done

lint: build build/sanitize/build.ninja
	@clang-format --dry-run --Werror $(CXX_FILES)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	@cp python/shardkeep/_core.pyi build/_core.pyi
	cmake --build build/release --target stubs
	@diff -u build/_core.pyi python/shardkeep/_core.pyi || \
	  { echo "python/shardkeep/_core.pyi was out of date: commit the new one."; exit 1; }
	$(PYTHON) -m mypy
	$(PYTHON) scripts/tidy.py --jobs $(JOBS)

format: setup
	@clang-format -i $(CXX_FILES)
	$(PYTHON) -m ruff check --fix-only
	$(PYTHON) -m ruff format

demo: build
	$(PYTHON) examples/resume.py

# Long runs of the crash tests. The power cuts come last, since they need root.
soak: build
	$(PYTHON) tests/soak/kill_loop.py --kills 1000 --folder build
	$(CONFIGURE) optimised-tests
	cmake --build build/optimised-tests --target shardkeep_tests
	SHARDKEEP_SIMULATION_SEEDS=10 build/optimised-tests/tests/cpp/shardkeep_tests \
	  --gtest_filter='*Simulation*'
	$(PYTHON) tests/soak/power_cuts.py --cuts 100 --folder build

# Thousands of simulated processes; see docs/benchmarks.md.
scale: setup
	$(CONFIGURE) optimised-tests
	cmake --build build/optimised-tests --target shardkeep_scale
	for job in 64 1024 4096 "4096 compressed"; do \
	  build/optimised-tests/tests/scale/shardkeep_scale build $$job || exit; \
	done

# make bench ARGS="--rows large-save --repeats 5"
bench: build
	$(PYTHON) -m bench $(ARGS)

wheel: setup
	scripts/build_wheel.sh dist

# make wheel-3.12: the same for that version of Python, which micromamba fetches.
wheel-%: setup
	scripts/build_wheel.sh dist $*

clean:
	rm -rf build dist python/shardkeep/*.so
