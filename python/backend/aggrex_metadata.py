"""The package's core metadata, from pyproject.toml and core/version.h in the working directory."""

import re
from pathlib import Path

import tomllib


def version() -> str:
    (found,) = re.findall(r'AGGREX_VERSION "(.*)"', Path("core/version.h").read_text())
    return str(found)


def metadata() -> str:
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    lines = [
        "Metadata-Version: 2.1",
        f"Name: {project['name']}",
        f"Version: {version()}",
        f"Summary: {project['description']}",
        f"Requires-Python: {project['requires-python']}",
        *(f"Requires-Dist: {needed}" for needed in project["dependencies"]),
    ]
    for extra, requirements in project["optional-dependencies"].items():
        lines.append(f"Provides-Extra: {extra}")
        lines += [f'Requires-Dist: {needed}; extra == "{extra}"' for needed in requirements]
    return "\n".join(lines) + "\n"


def entry_points() -> str:
    scripts = tomllib.loads(Path("pyproject.toml").read_text())["project"]["scripts"]
    return "[console_scripts]\n" + "".join(f"{name} = {run}\n" for name, run in scripts.items())
