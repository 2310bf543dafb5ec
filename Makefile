# Each target does all the set-up that it needs.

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
.PHONY: scale soak test-threads test-versions
.PHONY: build setup test test-cpp test-python test-packaging fuzz lint format demo bench wheel clean

build: setup
	cmake -S . -B build/release -G Ninja -DSHARDKEEP_PYTHON=ON -DPython_EXECUTABLE=$(PYTHON) \
	  --log-level=WARNING
	cmake --build build/release

setup:
	@scripts/setup.sh $(VENV)

test: test-cpp test-python test-packaging

# Unoptimised, because compiling takes far longer than running.
build/sanitize/build.ninja: Makefile | setup
	cmake -S . -B build/sanitize -G Ninja -DSHARDKEEP_TESTS=ON --log-level=WARNING \
	  -DSHARDKEEP_SANITIZE=address,undefined -DCMAKE_COMPILE_WARNING_AS_ERROR=ON \
	  -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG="-g1 -D_GLIBCXX_ASSERTIONS"

test-cpp: build/sanitize/build.ninja
	cmake --build build/sanitize
	ctest --test-dir build/sanitize --output-on-failure --parallel $(JOBS)

# Apart from `test`, since it needs a build of its own.
test-threads: setup
	cmake -S . -B build/threads -G Ninja -DSHARDKEEP_TESTS=ON --log-level=WARNING \
	  -DSHARDKEEP_SANITIZE=thread -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=-g1
	cmake --build build/threads --target shardkeep_tests
	TSAN_OPTIONS="halt_on_error=1 suppressions=$(CURDIR)/tests/cpp/tsan.supp" \
	  setarch -R ctest --test-dir build/threads --output-on-failure --parallel $(JOBS)

test-python: build
	JAX_PLATFORMS=cpu $(PYTHON) -m pytest --numprocesses $(JOBS) --dist loadfile

test-packaging: build
	$(PYTHON) -m pytest tests/packaging

# The oldest Python and JAX that pyproject.toml declares, and the newest that can be installed.
test-versions: build
	scripts/test_versions.sh oldest python=3.11 jax==0.7.2 $(ARGS)
	scripts/test_versions.sh newest python jax $(ARGS)

# make fuzz FUZZ="msgpack record" FUZZ_SECONDS=600. An input that fails is left in build/fuzz.
# Without -entropic=0, libFuzzer spends most of its time ranking inputs.
fuzz: build
	cmake -S . -B build/fuzz -G Ninja -DSHARDKEEP_FUZZ=ON --log-level=WARNING \
	  -DSHARDKEEP_SANITIZE=address,undefined -DCMAKE_CXX_COMPILER=clang++ \
	  -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG="-O1 -g1 -D_GLIBCXX_ASSERTIONS"
	cmake --build build/fuzz
	$(PYTHON) tests/fuzz/seeds.py build/fuzz/inputs
	cd build/fuzz && for name in $(FUZZ); do \
	  tests/fuzz/$${name}_fuzz -max_total_time=$(FUZZ_SECONDS) -timeout=20 -entropic=0 \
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

# Long runs of the crash tests.
soak: build
	$(PYTHON) tests/soak/kill_loop.py --kills 1000 --folder build
	cmake -S . -B build/release -DSHARDKEEP_TESTS=ON --log-level=WARNING
	cmake --build build/release --target shardkeep_tests
	SHARDKEEP_SIMULATION_SEEDS=10 build/release/tests/cpp/shardkeep_tests --gtest_filter='*Simulation*'

# Thousands of simulated processes; see docs/benchmarks.md.
scale: build
	cmake -S . -B build/release -DSHARDKEEP_TESTS=ON --log-level=WARNING
	cmake --build build/release --target shardkeep_scale
	for job in 64 1024 4096 "4096 compressed"; do \
	  build/release/tests/scale/shardkeep_scale build $$job || exit; \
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
