# shellcheck shell=bash
# For other scripts to source: environments of programs and libraries from conda-forge.

# conda_environment PREFIX ARGUMENTS...
# Makes PREFIX with `micromamba create`, unless it was already made with these arguments.
conda_environment() {
  local prefix
  prefix=$(realpath -m "$1")
  [[ $(cat "$prefix/made-with" 2>/dev/null) != "${*:2}" ]] || return 0
  if ! command -v micromamba >/dev/null; then
    echo "This needs micromamba on the PATH, to install ${*:2}" >&2
    return 1
  fi
  echo "Installing ${*:2}"
  rm -rf "$prefix"
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
    "${@:2}" && echo "${*:2}" >"$prefix/made-with"
}

# conda_platform ARCH: conda's name for Linux on the processor that `uname -m` calls ARCH.
conda_platform() { echo "linux-${1/x86_64/64}"; }

# conda_python ARCH VERSION: makes build/python-VERSION-ARCH. VERSION may be "newest".
conda_python() {
  local python=python=$2
  [[ $2 != newest ]] || python=python
  conda_environment "build/python-$2-$1" --platform "$(conda_platform "$1")" "$python" libstdcxx
}
