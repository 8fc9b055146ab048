"""Where plugins are looked for, and what is refused."""

import os
from pathlib import Path

from tests.harness import run


def altered_plugin(folder, old, new):
    """A copy of the route plugin with another manifest."""
    library = Path(run("plugins", "route").stdout.split("Library: ")[1].strip()).read_bytes()
    assert library.count(old) == 1 and len(old) == len(new)
    (folder / "libother.so").write_bytes(library.replace(old, new))
    return os.environ | {"AGGREX_PLUGIN_PATH": str(folder)}


def version():
    return run("--version").stdout.split()[1]


def test_a_plugin_of_another_version_is_refused_naming_both(tmp_path):
    env = altered_plugin(tmp_path, f"{version()} route".encode(), b"9.9.9 other")
    message = run("explain", "--spec", "other | mean", status=2, env=env).stderr
    assert "built for aggrex 9.9.9" in message and f"this is aggrex {version()}" in message
    run("explain", "--spec", "mean", env=env)


def test_two_libraries_cannot_share_a_name(tmp_path):
    env = altered_plugin(tmp_path, f"{version()} route".encode(), f"{version()}  mean".encode())
    assert "libother.so" in run("explain", "--spec", "mean", status=2, env=env).stderr


def test_the_working_directory_is_never_searched(tmp_path):
    env = altered_plugin(tmp_path, f"{version()} route".encode(), f"{version()} other".encode())
    assert "does not register" in run("plugins", "other", status=2, env=env).stderr
    env["AGGREX_PLUGIN_PATH"] = ":"
    assert "no plugin named" in run("plugins", "other", status=2, env=env, cwd=tmp_path).stderr


def test_other_files_on_the_path_are_passed_over(tmp_path):
    (tmp_path / "libjunk.so").write_bytes(b"\x7fELF\x02" + b"\xff" * 100)
    listing = run(
        "plugins", env=os.environ | {"AGGREX_PLUGIN_PATH": f"{tmp_path}:{tmp_path}/absent"}
    ).stdout
    assert listing == run("plugins").stdout
