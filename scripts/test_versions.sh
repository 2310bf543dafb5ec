#!/usr/bin/env bash
# Usage: scripts/test_versions.sh NAME PYTHON_SPEC JAX_SPEC [PYTEST_ARGUMENTS...]
# Runs the Python tests on another Python, from conda-forge, and another JAX. Every other package
# is the newest that suits those two. The tests of Ray, Grain and Brax are left out, since those
# packages lag behind new Pythons. It needs `make build` first, and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/conda.sh
build=$PWD/build/$1
python=$build/env/bin/python

if [[ ! -e $build/env/ready ]]; then
  conda_environment "$build/env" "$2" pip
  "$python" -m pip install --quiet "$3" nanobind pytest pytest-xdist equinox flax optax \
    orbax-checkpoint safetensors obstore botocore 'google-auth[requests]' einops google-crc32c \
    huggingface_hub pyarrow tokenizers
  # The last Orbax that accepts JAX 0.5 reports two figures through a function that it lacks.
  "$python" -c 'from jax.monitoring import record_scalar' 2>/dev/null ||
    sed -i 's/jax.monitoring.record_scalar(/(lambda *_, **__: None)(/' \
      "$build"/env/lib/python*/site-packages/orbax/checkpoint/_src/serialization/replica_slices.py
  ln -sf "$PWD"/.venv/{minio,orbax-0.11} "$build/env"
  touch "$build/env/ready"
fi
cmake -S . -B "$build" -G Ninja -DSHARDKEEP_PYTHON=ON -DPython_EXECUTABLE="$python" \
  --log-level=WARNING
cmake --build "$build"
"$python" -c 'import jax, sys; print("JAX", jax.__version__, "on Python", sys.version)'
left_out=()
if ! "$python" -c 'from flax import nnx' 2>/dev/null; then
  echo "No release of Flax works with this JAX yet, so the tests that use its NNX are left out."
  mapfile -t left_out < <(grep -rl --include='test_*.py' '^from flax import.*nnx\|orbax_peer' tests/python)
  left_out=("${left_out[@]/#/--ignore=}" --deselect tests/python/project/test_programs.py::test_the_demo)
fi
JAX_PLATFORMS=cpu "$python" -m pytest --numprocesses auto --dist loadfile "${left_out[@]}" \
  --ignore tests/python/ray_train --ignore tests/python/orbax_facade/test_published_code.py "${@:4}"
