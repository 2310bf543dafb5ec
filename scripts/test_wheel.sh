#!/usr/bin/env bash
# Usage: scripts/test_wheel.sh x86_64|aarch64, after scripts/build_wheel.sh.
# Installs the wheels of dist/ into empty environments of the oldest Python, the first on the stable
# ABI and the newest, and runs tests/wheel in each: on glibc 2.28, and with pages of 64 KiB.
# Wheels for another processor run under QEMU.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/conda.sh
unset PYTHONPATH
arch=$1
sysroot=$PWD/build/toolchain-$arch/compiler/$arch-conda-linux-gnu/sysroot
tests=(-m pytest -c tests/wheel/pytest.ini tests/wheel)
pip=(python -m pip --quiet --disable-pip-version-check)
# Each run leaves a checkpoint here, and loads those of the other processors and page sizes.
export EXCHANGE=$PWD/build/wheel-exchange

test_here() {
  "$1/bin/python" -m venv --without-pip "$environment"
  "${pip[@]}" --python "$environment" install --no-compile --only-binary :all: "$wheel"
  "$environment/bin/shardkeep" verify tests/data/formats/v1/small
  "${pip[@]}" --python "$environment" install --no-compile --group wheel-tests
  "$environment/bin/python" "${tests[@]}"
  EXPECTED_GLIBC=2.28 "$sysroot/lib64/ld-2.28.so" --library-path "$sysroot/lib64:$1/lib" \
    "$environment/bin/python" "${tests[@]}"
  scripts/large_pages.sh "$arch" "$environment/bin/python" "${tests[@]}"
  SHARDKEEP_PORTABLE=1 "$environment/bin/python" "${tests[@]}"
}

test_emulated() {
  "${pip[@]}" install --no-compile --only-binary :all: --target "$environment" \
    --python-version "$version" --platform "manylinux_2_28_$arch" \
    --platform "manylinux2014_$arch" --group wheel-tests "$wheel"
  local run=(env EXPECTED_GLIBC=2.28 "PYTHONPATH=$environment" "qemu-$arch" -L "$sysroot"
    "$1/bin/python" "${tests[@]}")
  "${run[@]}"
  scripts/large_pages.sh "$arch" "${run[@]}"
}

for name in 3.11 3.12 newest; do
  conda_python "$arch" $name
  prefix=$PWD/build/python-$name-$arch
  version=$(basename "$(realpath "$prefix/bin/python")")
  version=${version#python}
  [[ $name == 3.11 ]] && abi=cp311 || abi=abi3
  wheel=$(ls dist/*-"$abi"-manylinux_2_28_"$arch".whl)
  environment=$PWD/build/wheel-test
  rm -rf "$environment"
  echo "$wheel on Python $version"
  if [[ $arch == "$(uname -m)" ]]; then test_here "$prefix"; else test_emulated "$prefix"; fi
done
