#!/usr/bin/env bash
export OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=1
exec "$AGGREX_ENV/bin/python" -m pytest -q -p no:cacheprovider --basetemp="$TEST_TMPDIR/pytest" \
  --import-mode=importlib --junitxml="$XML_OUTPUT_FILE" "$@"
