"""The PEP 517 backend: it has Bazel build the wheel for the interpreter that runs it."""

import os
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

from aggrex_metadata import metadata, version


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        sys.exit("aggrex needs CPython with the GIL")
    if sysconfig.get_platform() != "linux-x86_64":
        sys.exit("aggrex builds on Linux for x86-64")
    # pip's isolation is meant for this interpreter, not for the one in the build environment.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    environment["AGGREX_PYTHON"] = os.path.realpath(sys.executable)
    with tempfile.TemporaryDirectory() as scratch:
        bazel = ["./bazelw", "run"]
        if not Path("bazel-out").exists():
            # Most likely a clone that pip will delete: leave no server and no build output behind.
            bazel = ["./bazelw", "--batch", f"--output_base={scratch}/bazel", "run"]
            bazel.append("--experimental_convenience_symlinks=ignore")
        command = [*bazel, "//tools/package:wheel", "--", os.path.abspath(wheel_directory)]
        built = subprocess.check_output(command, env=environment, text=True)
    return Path(built.strip()).name


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: object = None
) -> str:
    """Lets pip resolve dependencies before anything is compiled."""
    folder = Path(metadata_directory, f"aggrex-{version()}.dist-info")
    folder.mkdir()
    (folder / "METADATA").write_text(metadata())
    return folder.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    root = f"aggrex-{version()}"
    files = subprocess.check_output(["git", "ls-files", "-z"], text=True).split("\0")[:-1]
    target = Path(sdist_directory, f"{root}.tar.gz")
    with tarfile.open(target, "w:gz") as archive, tempfile.TemporaryDirectory() as scratch:
        for file in files:
            archive.add(file, f"{root}/{file}")
        Path(scratch, "PKG-INFO").write_text(metadata())
        archive.add(Path(scratch, "PKG-INFO"), f"{root}/PKG-INFO")
    return target.name
