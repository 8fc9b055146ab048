"""The wheel's contents, its command, and plugins from outside it."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import aggrex

from tests import harness

PACKAGE = Path(aggrex.__file__).parent


def python(code, *args, **env):
    command = [sys.executable, "-c", code, *args]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_metadata_licences_and_stubs():
    assert importlib.metadata.version("aggrex") == aggrex.__version__
    files = {file.name for file in importlib.metadata.files("aggrex")}
    assert files >= {"libabseil.txt", "libprotobuf.txt", "nanobind.txt", "py.typed", "_native.pyi"}


def test_the_stub_declares_what_the_extension_has():
    declared = set(
        re.findall(r"^ *(?:def |class )?(\w+)[(:]", (PACKAGE / "_native.pyi").read_text(), re.M)
    )
    for name, member in vars(aggrex._native).items():
        names = [name, *(vars(member) if isinstance(member, type) else [])]
        assert {name for name in names if not name.startswith("_")} <= declared


def test_the_command(tmp_path):
    inputs = [harness.save(tmp_path / f"{v}.safetensors", [v]) for v in (1, 3)]
    command = [PACKAGE.parent / "bin/aggrex", "aggregate", "-o", tmp_path / "out.safetensors"]
    subprocess.run([*command, *inputs], check=True)
    assert harness.load(tmp_path / "out.safetensors")["x"] == [2]


def test_it_loads_nothing_of_the_build_and_no_framework():
    maps = python(
        "import aggrex, sys; aggrex.aggregate('clip(norm=1) | drive | mean', [1.0], deltas=True);"
        "assert not {'torch', 'flwr', 'nvflare'} & set(sys.modules);"
        "print(open('/proc/self/maps').read())"
    )
    ours = re.findall(r"/\S*(?:libaggrex_|absl_|protobuf|hwy)\S*\.so\S*$", maps, re.M)
    assert ours and all(Path(path).is_relative_to(PACKAGE) for path in ours)


def test_no_name_can_meet_another_protobuf_or_abseil():
    nm = Path(os.environ["AGGREX_ENV"], "bin/x86_64-conda-linux-gnu-nm")
    symbols = subprocess.check_output([nm, "-DC", *PACKAGE.rglob("*.so*")], text=True)
    assert "aggrex::protobuf::Message" in symbols
    assert not re.findall(r"google::|absl::|Absl|google_2f", symbols)
    assert not list(PACKAGE.glob("lib/aggrex/deps/lib*"))


def test_a_plugin_as_bazel_built_it_loads_in_the_package_and_its_command(tmp_path):
    site = shutil.copytree(PACKAGE, tmp_path / "site/aggrex").parent
    (site / "aggrex/lib/aggrex/libaggrex_drive.so").unlink()
    (tmp_path / "mine").mkdir()
    shutil.copy("lib/aggrex/libaggrex_drive.so", tmp_path / "mine")
    (tmp_path / "mine/notes.so").write_text("not a library")
    env = {"PYTHONPATH": str(site), "AGGREX_PLUGIN_PATH": f"{tmp_path}/absent:{tmp_path}/mine"}
    code = (
        "import aggrex, numpy;"
        "print(aggrex.aggregate('drive(rotation=none) | mean', [numpy.float32([3, -1] * 4096)],"
        " deltas=True).value[:2])"
    )
    assert python(code, **env) == "[ 2.5 -2.5]\n"
    command = ["aggregate", "--spec", "drive(rotation=none) | mean", "--deltas"]
    command += [
        "-o",
        tmp_path / "o.safetensors",
        harness.save(tmp_path / "i.safetensors", [3, -1] * 4096),
    ]
    python("import aggrex.__main__ as m; m.main()", *command, **env)
    assert list(harness.load(tmp_path / "o.safetensors")["x"][:2]) == [2.5, -2.5]
