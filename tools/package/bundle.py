"""Lays the built product out as a tree that runs anywhere, with the libraries that it needs.

bin/aggrex
lib/libaggrex_core.so
lib/aggrex/*.so          the plugins
lib/aggrex/deps/         other projects' libraries, apart so that they shadow none of the system's
lib/aggrex/mpi/          MPICH, which LD_LIBRARY_PATH can replace
"""

import json
import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

ENVIRONMENT = Path(os.environ["AGGREX_ENV"])
DEPS = Path("lib/aggrex/deps")
MPI = Path("lib/aggrex/mpi")
_MPI_PLUGIN = Path("lib/aggrex/libaggrex_mpi.so")

_LICENSES = Path("tools/package/licenses")
# Header-only libraries leave no trace in the files that they are compiled into.
_COMPILED_IN = ("cli11", "eigen", "nlohmann_json")
_LICENSE_OF = {"libgcc": "gcc", "libstdcxx": "gcc"}


def user_path(text: str) -> Path:
    """A path as the user's shell means it."""
    return Path(os.environ["BUILD_WORKING_DIRECTORY"], text)


def tool(name: str, *args: str | Path) -> list[str]:
    """Runs one of the environment's programs, and returns the words that it prints."""
    return subprocess.check_output([ENVIRONMENT / "bin" / name, *args], text=True).split()


def _plugin_libraries() -> list[str]:
    """What a custom plugin may link through //core, whether or not a built-in one does."""
    flags = tool("pkg-config", "--libs-only-l", "protobuf", "libhwy")
    links = [ENVIRONMENT / "lib" / f"lib{flag.removeprefix('-l')}.so" for flag in flags]
    return tool("patchelf", "--print-soname", *(link for link in links if link.exists()))


class Bundle:
    """A tree under `root`. Libraries whose names start with one of `system` are left out."""

    def __init__(self, root: Path, system: tuple[str, ...] = ()) -> None:
        self.root = root
        self.binaries: list[Path] = []
        self.libraries: set[str] = set()
        self._system = system
        self.add(Path("tools/aggrex"), Path("bin/aggrex"))
        for built in sorted(Path("lib/aggrex").glob("*.so")):
            if built != _MPI_PLUGIN:
                self.add(built, built)
        self.add(Path("core/libaggrex_core.so"), Path("lib/libaggrex_core.so"))
        self._add_libraries(_plugin_libraries())

    def add_mpi(self) -> None:
        """Call last: libraries that nothing else needs go apart, away from a cluster's own MPI."""
        self.add(_MPI_PLUGIN, _MPI_PLUGIN, MPI)
        for program in "mpiexec", "hydra_pmi_proxy":
            self.add(ENVIRONMENT / "bin" / program, MPI / program, MPI)

    def add(self, source: Path, place: Path, deps: Path = DEPS) -> None:
        """Copies a binary, and what it needs into `deps`, and makes it look for those there."""
        target = self.root / place
        target.parent.mkdir(parents=True, exist_ok=True)
        tool("x86_64-conda-linux-gnu-strip", "--strip-unneeded", "-o", target, source)
        target.chmod(0o755)
        # The loader tries these in order for each library, and most are in DEPS.
        folders = [DEPS] if place.parent == DEPS else dict.fromkeys((deps, DEPS, Path("lib")))
        # A path no longer than the old one takes its place; else each start must map one more part.
        search = ":".join(str(Path("$ORIGIN", os.path.relpath(f, place.parent))) for f in folders)
        # LD_LIBRARY_PATH comes before a RUNPATH, and after an RPATH.
        kind = [] if place == _MPI_PLUGIN else ["--force-rpath"]
        tool("patchelf", *kind, "--set-rpath", search, target)
        self.binaries.append(target)
        self._add_libraries(tool("patchelf", "--print-needed", target), deps)

    def _add_libraries(self, names: Iterable[str], deps: Path = DEPS) -> None:
        for name in names:
            source = ENVIRONMENT / "lib" / name
            if source.exists() and name not in self.libraries and not name.startswith(self._system):
                self.libraries.add(name)
                self.add(source, deps / name, deps)

    def write_licenses(self, folder: Path, *more: str) -> None:
        """Copies the licence of each package that is in the tree. A missing one is an error."""
        packages = {*_COMPILED_IN, *more}
        files = {f"lib/{name}" for name in self.libraries}
        for record in (ENVIRONMENT / "conda-meta").glob("*.json"):
            package = json.loads(record.read_text())
            if files.intersection(package["files"]):
                packages.add(_LICENSE_OF.get(package["name"], package["name"]))
        folder.mkdir(parents=True)
        for name in packages:
            shutil.copyfile(_LICENSES / f"{name}.txt", folder / f"{name}.txt")
