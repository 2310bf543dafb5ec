#!/usr/bin/env bash
# Cross-compiles the C++ tests for ARM, and runs them under QEMU on glibc 2.28, with pages of 4 KiB
# and of 64 KiB. It needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/toolchain.sh aarch64
compiler=$PWD/build/toolchain-aarch64/compiler
PATH=$compiler/bin:$PATH

cmake --log-level=WARNING --preset aarch64
cmake --build build/aarch64 --target shardkeep_tests
tests=(ctest --test-dir build/aarch64 --output-on-failure
  --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-1}")
# The simulations are left out. They run on stores in memory, and under QEMU they are slow and
# take gigabytes.
export GTEST_FILTER='-*Simulation*:Beside*:Export.AFault*'
scripts/large_pages.sh aarch64 "${tests[@]}"
"${tests[@]}"

# QEMU lists each instruction as it first runs it.
listing=build/aarch64/instructions.log
qemu-aarch64 -L "$compiler/aarch64-conda-linux-gnu/sysroot" -d in_asm -D $listing \
  build/aarch64/tests/cpp/shardkeep_tests --gtest_filter='Crc32c.*' --gtest_brief=1
if ! grep -m 1 -w crc32cx $listing; then
  echo "The checksums did not use the processor's CRC instructions." >&2
  exit 1
fi
