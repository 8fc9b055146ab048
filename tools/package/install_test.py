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


def aggregate(tree, folder, spec, launcher=(), **env):
    inputs = [harness.save(folder / f"{v}.safetensors", np.full(4096, v, "f4")) for v in (1, 3)]
    command = [*launcher, tree / "bin/aggrex", "aggregate", "--deltas", "--spec", spec]
    command += ["--executor", "mpi"] if launcher else []
    command += ["-o", folder / "out.safetensors", *inputs]
    return subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)


def test_runs_on_its_own_libraries_and_glibc(tree, tmp_path):
    done = aggregate(tree, tmp_path, "clip(norm=1e6) | mean", LD_DEBUG="libs")
    assert done.returncode == 0, done.stderr
    assert set(harness.load(tmp_path / "out.safetensors")["x"]) == {2}
    loaded = [Path(path) for path in re.findall(r"calling init: (.*)", done.stderr)]
    assert any(path.name.startswith("libprotobuf") for path in loaded)
    assert not any(path.name.startswith("libgrpc") for path in loaded)
    outside = {path.name.split(".")[0] for path in loaded if not path.is_relative_to(tree)}
    assert outside <= {"ld-linux-x86-64", "libc", "libdl", "libm", "libpthread", "librt"}


def test_no_binary_looks_in_the_build_environment(tree):
    binaries = [tree / "bin/aggrex", tree / "libexec/aggrex-net", *tree.rglob("*.so*")]
    patchelf = Path(os.environ["AGGREX_ENV"], "bin/patchelf")
    paths = subprocess.check_output([patchelf, "--print-rpath", *binaries], text=True).split()
    assert len(paths) == len(binaries)
    assert all(Path(folder).parts[0] == "$ORIGIN" for path in paths for folder in path.split(":"))


def test_serves_on_its_own_libraries(tree, tmp_path):
    model = harness.save(tmp_path / "model.safetensors", [1])
    common = {"env": {"LD_DEBUG": "libs"}, "cwd": tmp_path, "stderr": subprocess.PIPE, "text": True}
    serve = ["serve", "--listen=127.0.0.1:0", "--insecure", "--dir=run", "--clients=1"]
    with subprocess.Popen([tree / "bin/aggrex", *serve, "--model", model], **common) as server:
        try:
            address = next(line.split()[3] for line in server.stderr if "Listening on" in line)
            submit = ["submit", "--server", address, "--insecure", "--client=a", model]
            done = subprocess.run([tree / "bin/aggrex", *submit], check=True, **common)
        finally:
            server.kill()
    assert (tmp_path / "run/reports/1.json").exists()
    assert f"calling init: {tree}/libexec/../lib/aggrex/deps/libgrpc" in done.stderr
    assert f"calling init: {os.environ['AGGREX_ENV']}/lib/" not in done.stderr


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


@pytest.mark.parametrize("replaced", [False, True])
def test_mpi_is_the_bundled_one_unless_the_library_path_has_another(tree, tmp_path, replaced):
    home = tree / "lib/aggrex/mpi"
    env = harness.MPI_ON_LOOPBACK | {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": "loaded"}
    launcher = harness.mpiexec(2, home / "mpiexec")
    if replaced:
        home = env["LD_LIBRARY_PATH"] = Path(os.environ["AGGREX_ENV"], "lib")
    done = aggregate(tree, tmp_path, "mean", launcher, **env)
    assert done.returncode == 0, done.stderr
    assert set(harness.load(tmp_path / "out.safetensors")["x"]) == {2}
    log = "".join(path.read_text() for path in tmp_path.glob("loaded.*"))
    loaded = re.findall(r"calling init: (.*)/lib(?:mpi|fabric)\.so", log)
    assert [Path(folder).resolve() for folder in loaded] == [home.resolve()] * 4


def test_a_machine_without_mpi_loses_only_that_plugin(tree, tmp_path):
    library = tree / "lib/aggrex/mpi/libmpi.so.12"
    whole = library.rename(tmp_path / "aside")
    library.touch()  # Unlike a missing one, it keeps the loader from finding the system's.
    try:
        listed = subprocess.check_output([tree / "bin/aggrex", "plugins"], env={}, text=True)
        assert aggregate(tree, tmp_path, "mean").returncode == 0
        refused = aggregate(tree, tmp_path, "mean", ["/usr/bin/env"])
    finally:
        whole.replace(library)
    assert re.fullmatch(r"(?s).*median.*Not loadable\n  plugin 'mpi'[^\n]*\n\n[^\n]*\n", listed)
    assert refused.returncode == 2 and "libmpi.so.12" in refused.stderr


def test_headers_include_only_what_is_installed(tree):
    include = tree / "include/aggrex"
    assert (include / "core/job.h").exists() and (include / "core/options.proto").exists()
    for header in include.rglob("*.h"):
        for name in re.findall(r'#include "((?:core|kernels)/.*)"', header.read_text()):
            assert (include / name).exists(), header


def test_carries_licences_and_leaves_other_files(tree):
    licences = {path.stem for path in (tree / "share/licenses/aggrex").iterdir()}
    assert licences >= {"gcc", "libabseil", "libgrpc", "libhwy", "libprotobuf"}
    assert (tree / "bin/other").read_text() == "not ours"
    assert {path.name for path in tree.iterdir()} == {"bin", "include", "lib", "libexec", "share"}
