"""Builds the wheel and installs it, so that the tests import what users get."""

import os
import subprocess
import sys
from pathlib import Path

SCRATCH = Path(os.environ["TEST_TMPDIR"])
SITE = SCRATCH / "site"

wheel = subprocess.check_output(["tools/package/wheel", SCRATCH], text=True).strip()
pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
subprocess.run([*pip, "--no-cache-dir", "--target", SITE, wheel], check=True)
sys.path.insert(0, str(SITE))
os.environ |= {"PYTHONPATH": str(SITE), "XDG_CACHE_HOME": str(SCRATCH / "cache")}
