"""The manual's commands run, its links lead somewhere, and its reference is current."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import AGGREX, run

PAGES = [Path("README.md"), *sorted(Path("docs").glob("*.md"))]
# These need a plugin built or a server started, which their own tests do.
TESTED_ELSEWHERE = {"plugins.md", "server.md"}


def commands(page):
    """The lines of code blocks that run aggrex, without the synopses."""
    blocks = re.findall(r"^```\w*\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    text = "".join(blocks).replace("\\\n", " ").replace("./bazelw run //tools:aggrex --", "aggrex")
    lines = re.findall(r"^(?:find .*\| )?aggrex \w.*", text, re.MULTILINE)
    return [line for line in lines if not re.search(r"[A-Z]\.\.\.", line)]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if commands(p) and p.name not in TESTED_ELSEWHERE], ids=str
)
def test_commands(tmp_path, page):
    for folder in tmp_path, tmp_path / "examples/clients":
        shutil.copytree(
            "examples/clients", folder, copy_function=shutil.copyfile, dirs_exist_ok=True
        )
    (tmp_path / "clients").mkdir()
    for i in range(9):
        shutil.copyfile(
            tmp_path / f"{'abc'[i % 3]}.safetensors", tmp_path / f"clients/{i}.safetensors"
        )
    path = f"{Path(AGGREX).parent}:{os.environ['PATH']}"
    for line in commands(page):
        done = subprocess.run(
            ["bash", "-c", line], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True
        )
        assert done.returncode == 0, (line, done.stderr.decode())


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_between_pages(page):
    for name, anchor in re.findall(r"\]\(([\w/.-]+\.md)(?:#([\w-]+))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / name).read_text(), re.MULTILINE)
        slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
        assert not anchor or anchor in slugs, (name, anchor)


def test_the_reference_is_current():
    assert Path("docs/reference.md").read_text() == run("plugins", "--markdown").stdout
