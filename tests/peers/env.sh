#!/usr/bin/env bash
# Prints the folder of a virtual environment that holds requirements.txt, making it on first use.
# It starts from $PYTHON (python3 by default), which must be 3.11 or newer.
set -euo pipefail
requirements=$(dirname "$(readlink -f "$0")")/requirements.txt
folder=${XDG_CACHE_HOME:-$HOME/.cache}/aggrex/peers-$(sha256sum <"$requirements" | cut -c1-12)

mkdir -p "$(dirname "$folder")"
exec 9>"$folder.lock"
flock 9
if [ ! -e "$folder/.complete" ]; then
  echo "aggrex: making the peers' environment in $folder" >&2
  "${PYTHON:-python3}" -m venv --clear "$folder"
  "$folder/bin/pip" install --quiet uv >&2
  "$folder/bin/uv" pip install --quiet --python "$folder/bin/python" -r "$requirements" >&2
  touch "$folder/.complete"
fi
echo "$folder"
