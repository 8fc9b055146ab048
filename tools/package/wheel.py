"""Builds the Python wheel, and prints its path."""

import argparse
import runpy
import shutil
import tempfile
from pathlib import Path

from tools.package.bundle import DEPS, Bundle, tool, user_path

# The wheel shares the process's C++ runtime. A manylinux tag that promised one new enough would
# also demand a newer glibc than the wheel needs.
_SYSTEM = ("libstdc++", "libgcc_s")
_PLATFORM = "linux_x86_64"

_NAMES = runpy.run_path("python/aggrex/_plugins.py")
_PROJECT = runpy.run_path("python/backend/aggrex_metadata.py")


def _make_private(bundle: Bundle, scratch: Path) -> None:
    """Renames the bundled libraries and their symbols; aggrex/_plugins.py says why."""
    listing = ["-D", "--just-symbols", "--without-symbol-versions"]
    symbols = sorted(set(tool("x86_64-conda-linux-gnu-nm", *listing, *bundle.binaries)))
    renamed = ((name, _NAMES["private_symbols"](name.encode()).decode()) for name in symbols)
    table = scratch / "symbols"
    table.write_text("".join(f"{old} {new}\n" for old, new in renamed if old != new))
    tool("patchelf", "--rename-dynamic-symbols", table, *bundle.binaries)

    private = {name: _NAMES["private_library"](name) for name in bundle.libraries}
    needs = [word for pair in private.items() for word in ("--replace-needed", *pair)]
    tool("patchelf", *needs, *bundle.binaries)
    for old, new in private.items():
        tool(
            "patchelf",
            "--set-soname",
            new,
            (bundle.root / DEPS / old).rename(bundle.root / DEPS / new),
        )


def build(folder: Path, scratch: Path) -> Path:
    version = _PROJECT["version"]()
    python_tag = Path("../python_headers/tag").read_text()
    root = scratch / "wheel"
    shutil.copytree("python/aggrex", root / "aggrex", copy_function=shutil.copyfile)
    bundle = Bundle(root / "aggrex", _SYSTEM)
    bundle.add(Path("python/_native.so"), Path("_native.so"))
    _make_private(bundle, scratch)

    info = root / f"aggrex-{version}.dist-info"
    bundle.write_licenses(info / "licenses", "nanobind", "robin_map")
    (info / "METADATA").write_text(_PROJECT["metadata"]())
    (info / "entry_points.txt").write_text(_PROJECT["entry_points"]())
    tag = f"{python_tag}-{_PLATFORM}"
    (info / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: aggrex\nRoot-Is-Purelib: false\nTag: {tag}\n"
    )
    folder.mkdir(parents=True, exist_ok=True)
    tool("python", "-I", "-m", "wheel", "pack", "--dest-dir", folder, root)
    return folder / f"aggrex-{version}-{tag}.whl"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="wheel", description=__doc__)
    parser.add_argument("folder", type=user_path, help="where to put it")
    with tempfile.TemporaryDirectory() as scratch:
        print(build(parser.parse_args().folder, Path(scratch)))
