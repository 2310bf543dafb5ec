#!/usr/bin/env bash
# Usage: scripts/setup.sh VENV NEED...
# Installs what each NEED lacks: the Debian packages below, and into VENV the dependency group of
# that name in pyproject.toml, if there is one. It does nothing when all is in place.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/conda.sh
venv=$1
needs=("${@:2}")

# Debian 12's default Boost is 1.74.
grep -qs bookworm /etc/os-release && boost=libboost1.81-dev || boost=libboost-dev
core="g++ cmake ninja-build ccache libzstd-dev zlib1g-dev libblosc-dev libisal-dev libfmt-dev
  nlohmann-json3-dev libcli11-dev libtomlplusplus-dev libxxhash-dev $boost"
declare -A debian=(
  [demo]=$core
  [build]="$core libgtest-dev"
  [cpp-tests]="$core libgtest-dev libgmock-dev"
  [clang]="clang libclang-rt-dev"
  [format]="clang-format"
  [lint]="clang-format clang-tidy"
  [test]="git strace iproute2 bindfs rclone s3fs"
  [bench]=""
  [fuzz]=""
  [soak]="strace iproute2 xfsprogs btrfs-progs"
  [docs]=""
  [sdist]=""
  [wheel]="ccache"
  [emulator]="qemu-user googletest"
)

python_is_usable() {
  python3 - 2>/dev/null <<'PYTHON'
import ensurepip, os, sys, sysconfig
has_headers = os.path.exists(sysconfig.get_path("include") + "/Python.h")
sys.exit(not (has_headers and sys.version_info >= (3, 11)))
PYTHON
}

is_needed() { [[ " ${needs[*]} " == *" $1 "* ]]; }

install_system_packages() {
  local packages=() missing=() sudo=() need package
  for need in "${needs[@]}"; do
    for package in ${debian[$need]?is not a need that this script knows}; do
      [[ " ${packages[*]} " == *" $package "* ]] || packages+=("$package")
    done
  done
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so install the equivalents of these yourself: ${packages[*]}" >&2
    return
  fi
  python_is_usable || packages+=(python3-dev python3-venv)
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
  local groups need missing=() options=()
  local pip=("$venv/bin/python" -m pip install --quiet --disable-pip-version-check)
  groups=$(sed -n '/^\[dependency-groups\]/,/^\[tool/p' pyproject.toml)
  for need in "${needs[@]}"; do
    if grep -q "^$need = " <<<"$groups" &&
      [[ $(cat "$venv/installed-$need" 2>/dev/null) != "$groups" ]]; then
      missing+=("$need")
    fi
  done
  ((${#missing[@]} > 0)) || return 0
  if ! python_is_usable; then
    echo "shardkeep needs python3 to be 3.11 or newer, with its headers and venv module." >&2
    exit 1
  fi
  echo "Installing Python packages into $venv for: ${missing[*]}"
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  # The demo imports few of its packages' modules, and compiling them all takes most of the time.
  [[ ${missing[*]} != demo ]] || options=(--no-compile)
  "${pip[@]}" "${options[@]}" 'pip>=25.1'
  "${pip[@]}" "${options[@]}" "${missing[@]/#/--group=}"
  if [[ " ${missing[*]} " == *" test "* ]]; then
    "${pip[@]}" --group old-orbax --no-deps --upgrade --target "$venv/orbax-0.11"
    "${pip[@]}" --group orbax-users --no-deps --upgrade --target "$venv/orbax-users"
  fi
  for need in "${missing[@]}"; do echo "$groups" >"$venv/installed-$need"; done
}

# The S3 server of the bucket tests. Without it they use moto's, except in CI.
install_minio() {
  command -v micromamba >/dev/null || return 0
  conda_environment "$venv/minio" minio-server=2025.01.20.14.49.07 ||
    echo "MinIO could not be installed." >&2
}

install_system_packages
install_python_packages
if is_needed test || is_needed bench; then install_minio; fi
