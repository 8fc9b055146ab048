#!/usr/bin/env bash
# Runs the module that this program is named after, from its runfiles.
set -euo pipefail
export BUILD_WORKING_DIRECTORY=${BUILD_WORKING_DIRECTORY:-$PWD}
cd "${TEST_SRCDIR:-$0.runfiles}/aggrex"
exec "$AGGREX_ENV/bin/python" -E -s -B -m "tools.package.$(basename "$0")" "$@"
