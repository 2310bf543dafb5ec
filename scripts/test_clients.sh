#!/usr/bin/env bash
# Usage: scripts/test_clients.sh [PYTEST_ARGUMENTS...]
#        scripts/test_clients.sh --time MODEL.safetensors
# Runs tests/clients on Python 3.12 from conda-forge, which some of the clients need, and on the
# releases that tests/clients/requirements.txt pins. It needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/conda.sh
build=$PWD/build/clients
python=$build/env/bin/python
wanted=$(cat tests/clients/*.txt)

if [[ $(cat "$build/env/ready" 2>/dev/null) != "$wanted" ]]; then
  conda_environment "$build/env" python=3.12 pip
  pip=("$python" -m pip install --quiet --no-compile --disable-pip-version-check)
  "${pip[@]}" --requirement tests/clients/base.txt
  "${pip[@]}" --no-deps --requirement tests/clients/requirements.txt
  echo "$wanted" >"$build/env/ready"
fi
cmake --preset release -B "$build" -DPython_EXECUTABLE="$python" --log-level=WARNING
cmake --build "$build" --target _core

# With local paths the clients' checkpointing code opens no connection. Where the kernel allows it,
# they also get only a loopback interface.
isolate=(unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' -)
"${isolate[@]}" true 2>/dev/null || isolate=()
export JAX_PLATFORMS=cpu KERAS_BACKEND=jax KERAS_HOME=$build/keras
export PYTHONPATH=$PWD/python:$PWD/tests/python:$PWD/tests/clients
if [[ ${1:-} == --time ]]; then
  exec "${isolate[@]}" "$python" tests/clients/timing.py "$2" "$build/timing"
fi
exec "${isolate[@]}" "$python" -m pytest tests/clients "$@"
