#!/usr/bin/env bash
# Builds the wheel, installs it in the environment of env.sh, and prints the wheel's path.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."
venv=$(tests/peers/env.sh)
wheel=$(AGGREX_PYTHON=$(readlink -f "$venv/bin/python") ./bazelw run //tools/package:wheel -- "$venv/dist")
"$venv/bin/uv" pip install --quiet --no-cache --no-deps --reinstall --python "$venv/bin/python" "$wheel"
echo "$wheel"
