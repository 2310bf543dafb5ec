#!/usr/bin/env bash
# Usage: scripts/toolchain.sh x86_64|aarch64
# Installs into build/toolchain-ARCH all that cmake/toolchains/ARCH.cmake builds with: a compiler
# for glibc 2.28 that runs on this machine, and the libraries. It needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/conda.sh
toolchain=build/toolchain-$1
platform=$(conda_platform "$1")

# A wheel carries these and their dependencies, so each has its notice in licenses/.
libraries=(blosc=1.21.6 zlib=1.3 zstd=1.5.7)
[[ $1 == aarch64 ]] || libraries+=(isa-l=2.32.1)
headers=(cli11=2.4.2 fmt=12.1.0 libboost-headers=1.90.0 nlohmann_json=3.12.0 tomlplusplus=3.3.0
  xxhash=0.8.3)

# CMake knows Python's stable ABI since 3.26.
conda_environment "$toolchain/compiler" "gxx_impl_$platform=14" "sysroot_$platform=2.28" \
  'cmake>=3.26' ninja
conda_environment "$toolchain/libraries" --platform "$platform" "${libraries[@]}"
conda_environment "$toolchain/headers" "${headers[@]}"
