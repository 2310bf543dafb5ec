#!/usr/bin/env bash
# Usage: scripts/build_wheel.sh OUT_DIR [PYTHON_VERSION], with the development environment first on
# PATH. Builds a wheel that carries its own copy of each shared library that it needs. It is for the
# development environment's Python, or for the given version, which micromamba gets from conda-forge.
set -euo pipefail
out=$(realpath -m "$1")
cd "$(dirname "$0")/.."

build=(python -m pip wheel)
if (($# > 1)); then
  environment=$PWD/build/python-$2
  if [[ ! -x $environment/bin/pip ]]; then
    if ! command -v micromamba >/dev/null; then
      echo "A wheel for Python $2 needs micromamba on the PATH, to get that Python." >&2
      exit 1
    fi
    micromamba create --quiet --yes --prefix "$environment" --override-channels \
      --channel conda-forge "python=$2" pip
  fi
  mapfile -t tools < <(python -m pip freeze | grep -iE '^(nanobind|scikit.build.core)==')
  "$environment/bin/python" -m pip install --quiet "${tools[@]}"
  # Without the last setting CMake would take zlib and zstd from that environment, not the system.
  build=("$environment/bin/python" -m pip wheel --config-settings "build-dir=build/wheel-$2"
    --config-settings "cmake.define.CMAKE_IGNORE_PREFIX_PATH=$environment")
fi

unrepaired=$(mktemp -d)
trap 'rm -rf "$unrepaired"' EXIT
"${build[@]}" --no-deps --no-build-isolation --wheel-dir "$unrepaired" .
python -m auditwheel repair --wheel-dir "$out" "$unrepaired"/*.whl
