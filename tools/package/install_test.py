"""The installed tree, moved, with nothing of the build in reach."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests import harness


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    (folder / "first/bin").mkdir(parents=True)
    (folder / "first/bin/other").write_text("not ours")
    subprocess.run([Path("tools/package/install").absolute(), "first"], cwd=folder, check=True)
    return (folder / "first").rename(folder / "moved here")


def aggregate(tree, folder, spec, **env):
    inputs = [harness.save(folder / f"{v}.safetensors", np.full(4096, v, "f4")) for v in (1, 3)]
    command = [tree / "bin/aggrex", "aggregate", "--deltas", "--spec", spec]
    command += ["-o", folder / "out.safetensors", *inputs]
    return subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)


def test_runs_on_its_own_libraries_and_glibc(tree, tmp_path):
    done = aggregate(tree, tmp_path, "clip(norm=1e6) | mean", LD_DEBUG="libs")
    assert done.returncode == 0, done.stderr
    assert set(harness.load(tmp_path / "out.safetensors")["x"]) == {2}
    loaded = [Path(path) for path in re.findall(r"calling init: (.*)", done.stderr)]
    assert any(path.name.startswith("libprotobuf") for path in loaded)
    outside = {path.name.split(".")[0] for path in loaded if not path.is_relative_to(tree)}
    assert outside <= {"ld-linux-x86-64", "libc", "libdl", "libm", "libpthread", "librt"}


def test_no_binary_looks_in_the_build_environment(tree):
    binaries = [tree / "bin/aggrex", *tree.rglob("*.so*")]
    patchelf = Path(os.environ["AGGREX_ENV"], "bin/patchelf")
    paths = subprocess.check_output([patchelf, "--print-rpath", *binaries], text=True).split()
    assert len(paths) == len(binaries)
    assert all(folder.startswith("$ORIGIN/") for path in paths for folder in path.split(":"))


def test_has_every_plugin(tree):
    built = {path.name for path in Path("lib/aggrex").iterdir()}
    assert built and {path.name for path in tree.glob("lib/aggrex/*.so")} == built


def test_a_missing_plugin_fails_only_the_specs_that_name_it(tree, tmp_path):
    assert aggregate(tree, tmp_path, "drive | mean").returncode == 0
    library = tree / "lib/aggrex/libaggrex_drive.so"
    aside = library.rename(tmp_path / "aside")
    try:
        assert aggregate(tree, tmp_path, "mean").returncode == 0
        refused = aggregate(tree, tmp_path, "drive | mean")
    finally:
        aside.rename(library)
    assert refused.returncode == 2
    assert "drive" in refused.stderr


def test_headers_include_only_what_is_installed(tree):
    include = tree / "include/aggrex"
    assert (include / "core/job.h").exists() and (include / "core/options.proto").exists()
    for header in include.rglob("*.h"):
        for name in re.findall(r'#include "((?:core|kernels)/.*)"', header.read_text()):
            assert (include / name).exists(), header


def test_carries_licences_and_leaves_other_files(tree):
    licences = {path.stem for path in (tree / "share/licenses/aggrex").iterdir()}
    assert licences >= {"gcc", "libabseil", "libhwy", "libprotobuf"}
    assert (tree / "bin/other").read_text() == "not ours"
    assert sorted(path.name for path in tree.iterdir()) == ["bin", "include", "lib", "share"]
