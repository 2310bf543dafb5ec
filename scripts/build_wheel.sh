#!/usr/bin/env bash
# Usage: scripts/build_wheel.sh OUT_DIR, with the development environment first on PATH.
# Builds a wheel that carries its own copy of each shared library that it needs.
set -euo pipefail
out=$(realpath -m "$1")
cd "$(dirname "$0")/.."

unrepaired=$(mktemp -d)
trap 'rm -rf "$unrepaired"' EXIT
python -m pip wheel --no-deps --no-build-isolation --wheel-dir "$unrepaired" .
python -m auditwheel repair --wheel-dir "$out" "$unrepaired"/*.whl
