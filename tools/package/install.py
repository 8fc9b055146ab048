"""Installs aggrex: the command line, the core, the plugins, headers and licences."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from tools.package.bundle import Bundle, user_path


def _stage(root: Path) -> None:
    bundle = Bundle(root)
    bundle.add_mpi()
    bundle.add(Path("libexec/aggrex-net"), Path("libexec/aggrex-net"))
    bundle.write_licenses(root / "share/licenses/aggrex")
    for pattern in ("*/**/*.h", "*/*.proto"):
        for header in Path().glob(pattern):
            if header.parts[0] != "external":
                target = root / "include/aggrex" / header
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(header, target)


def install(prefix: Path) -> None:
    """Other files in `prefix` stay. Ours are replaced by renaming, so running programs go on."""
    prefix.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".aggrex-", dir=prefix) as staging:
        _stage(Path(staging))
        for file in [path for path in Path(staging).rglob("*") if path.is_file()]:
            target = prefix / file.relative_to(staging)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(file, target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="install", description=__doc__)
    parser.add_argument("prefix", type=user_path, help="the folder that gets bin/aggrex")
    prefix = parser.parse_args().prefix
    try:
        install(prefix)
    except OSError as error:
        sys.exit(f"install: {error}")
    print(f"Installed {prefix / 'bin/aggrex'}")
