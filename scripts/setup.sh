#!/usr/bin/env bash
# Usage: scripts/setup.sh VENV
# Installs the Debian packages that are missing, and the development tools into VENV.
# It does nothing when all is in place.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=$1

packages=(
  g++ cmake ninja-build ccache git clang-format clang-tidy clang libclang-rt-dev strace
  bindfs rclone s3fs
  libzstd-dev zlib1g-dev libblosc-dev libisal-dev libfmt-dev nlohmann-json3-dev
  libcli11-dev libtomlplusplus-dev libxxhash-dev libgtest-dev libgmock-dev xfsprogs btrfs-progs
)

python_is_usable() {
  python3 - 2>/dev/null <<'PYTHON'
import ensurepip, os, sys, sysconfig
has_headers = os.path.exists(sysconfig.get_path("include") + "/Python.h")
sys.exit(not (has_headers and sys.version_info >= (3, 11)))
PYTHON
}

install_system_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so install the equivalents of these yourself: ${packages[*]}" >&2
    return
  fi
  python_is_usable || packages+=(python3-dev python3-venv)
  local missing=() sudo=() package
  for package in "${packages[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || sudo=(sudo)
  echo "Installing ${missing[*]}"
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

install_python_packages() {
  local wanted pip=("$venv/bin/python" -m pip install --quiet --disable-pip-version-check)
  wanted=$(sed -n '/^\[dependency-groups\]/,/^\[tool/p' pyproject.toml)
  [[ $(cat "$venv/installed-groups" 2>/dev/null) != "$wanted" ]] || return 0
  if ! python_is_usable; then
    echo "shardkeep needs python3 to be 3.11 or newer, with its headers and venv module." >&2
    exit 1
  fi
  echo "Installing Python packages into $venv"
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  "${pip[@]}" 'pip>=25.1'
  "${pip[@]}" --group dev
  "${pip[@]}" --group old-orbax --no-deps --upgrade --target "$venv/orbax-0.11"
  "${pip[@]}" --group orbax-users --no-deps --upgrade --target "$venv/orbax-users"
  echo "$wanted" >"$venv/installed-groups"
}

# The S3 server of the bucket tests. Without it they use moto's, except in CI.
install_minio() {
  [[ ! -x $venv/minio/bin/minio ]] && command -v micromamba >/dev/null || return 0
  echo "Installing MinIO into $venv/minio"
  micromamba create --quiet --yes --prefix "$(realpath "$venv")/minio" \
    --override-channels --channel conda-forge minio-server=2025.01.20.14.49.07 ||
    echo "MinIO could not be installed." >&2
}

install_system_packages
install_python_packages
install_minio
