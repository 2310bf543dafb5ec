#!/usr/bin/env bash
# Usage: scripts/large_pages.sh ARCH COMMAND..., after scripts/toolchain.sh ARCH.
# Runs COMMAND so that its programs for ARCH see pages of 64 KiB: see tests/large_pages/preload.cc.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
library=$root/build/toolchain-$1/large_pages.so
"$root/build/toolchain-$1/compiler/bin/$1-conda-linux-gnu-g++" -std=c++20 -O1 -shared -fPIC \
  -nostdlib++ -fno-exceptions "$root/tests/large_pages/preload.cc" -ldl -o "$library"

preload=LD_PRELOAD=$library
[[ $1 == "$(uname -m)" ]] || preload=QEMU_SET_ENV=$preload
# NumPy's own advice assumes pages of 4 KiB.
exec env "$preload" NUMPY_MADVISE_HUGEPAGE=0 EXPECTED_PAGE_BYTES=65536 "${@:2}"
