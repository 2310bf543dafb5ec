#!/usr/bin/env bash
# Usage: scripts/build_wheel.sh x86_64|aarch64, with the development environment first on PATH.
# Builds and audits two manylinux_2_28 wheels in dist/: one for Python 3.11, and one on the stable
# ABI for 3.12 and later. Each carries the libraries that it needs. It needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/conda.sh
arch=$1
host=$(uname -m)
toolchain=$PWD/build/toolchain-$arch
scripts/toolchain.sh "$arch"

# Both Pythons use one copy of the build tools and one build folder, so the core is compiled once.
tools=$PWD/build/wheel-tools
rm -rf "$tools"
python -m pip install --quiet --no-compile --group build --target "$tools"

unrepaired=$(mktemp -d)
trap 'rm -rf "$unrepaired"' EXIT
for version in 3.11 3.12; do
  # This machine's Python runs the build, against the headers of the target's.
  conda_python "$host" $version
  conda_python "$arch" $version
  PATH=$toolchain/compiler/bin:$PATH PYTHONPATH=$tools _PYTHON_HOST_PLATFORM=linux-$arch \
    SETUPTOOLS_EXT_SUFFIX=.cpython-${version/./}-$arch-linux-gnu.so \
    "build/python-$version-$host/bin/python" -c '
import sys
from scikit_build_core.build import build_wheel
build_wheel(sys.argv[1], dict(setting.split("=", 1) for setting in sys.argv[2:]))
' "$unrepaired" wheel.py-api=cp312 "build-dir=build/wheel-$arch" \
    "cmake.toolchain-file=$PWD/cmake/toolchains/$arch.cmake" \
    "cmake.define.Python_INCLUDE_DIR=$PWD/build/python-$version-$arch/include/python$version"
done

rm -f dist/*_"$arch".whl
auditwheel repair --only-plat --ldpaths "$toolchain/libraries/lib" --wheel-dir dist \
  "$unrepaired"/*.whl
# auditwheel names a wheel for the oldest systems that have all of its symbols.
if ! ls dist/*-{cp311,abi3}-manylinux_2_28_"$arch".whl; then
  echo "A wheel is not for manylinux_2_28. \`auditwheel show\` says why." >&2
  exit 1
fi
abi3audit --strict --summary dist/*-abi3-*_"$arch".whl
