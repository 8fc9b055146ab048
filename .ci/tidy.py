"""Runs clang-tidy with the compiler flags that Bazel uses."""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Parsed once. Most of the time would otherwise go to these.
SHARED_HEADERS = [
    "algorithm",
    "filesystem",
    "random",
    "thread",
    "absl/status/statusor.h",
    "absl/strings/str_join.h",
    "absl/strings/str_split.h",
    "google/protobuf/extension_set.h",
    "google/protobuf/generated_message_reflection.h",
    "google/protobuf/message.h",
]


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def compile_flags() -> dict[str, list[str]]:
    """For each source file, the flags that decide what the compiler sees."""
    query = 'mnemonic("CppCompile", kind("cc_.*", //...))'
    graph = json.loads(
        output_of("./bazelw", "aquery", "--output=jsonproto", "--include_artifacts=false", query)
    )
    flags = {}
    for action in graph["actions"]:
        arguments = action["arguments"]
        kept = [a for a in arguments if a.startswith(("-D", "-I", "-std="))]
        for flag, folder in zip(arguments, arguments[1:], strict=False):
            if flag in ("-iquote", "-isystem"):
                # Generated headers are not ours to lint.
                kept += ["-isystem" if folder.startswith("bazel-out") else flag, folder]
        flags[arguments[arguments.index("-c") + 1]] = kept
    return flags


def members_of(unit: str, root: str) -> list[str]:
    """The project's own files in one that Bazel compiles, which may be joined from several."""
    if ".joined" not in unit:
        return [unit]
    return re.findall(r'^#line 1 "(?!bazel-out)(.*)"$', Path(root, unit).read_text(), re.MULTILINE)


def main() -> int:
    flags = compile_flags()
    environment = output_of("third_party/conda/env.sh", "build")
    root = output_of("./bazelw", "info", "execution_root")
    target = "x86_64-conda-linux-gnu"
    common = [
        f"--target={target}",
        f"--gcc-toolchain={environment}",
        f"--sysroot={environment}/{target}/sysroot",
    ]
    # One target's pass over each kernel is enough to lint it.
    common += ["-DHWY_COMPILE_ONLY_STATIC", "-w"]
    # Sources outside this workspace's targets see every library.
    everything = list(
        dict.fromkeys(f for own in flags.values() for f in own if f.startswith(("-D", "-std")))
    )
    for folder in dict.fromkeys(f for own in flags.values() for f in own if not f.startswith("-")):
        everything += ["-iquote" if folder == "." else "-isystem", folder]
    everything += [
        "-isystem",
        f"{environment}/include/eigen3",
        "-isystem",
        Path("examples/custom_plugin/bazel-bin").absolute().as_posix(),
    ]

    scratch = tempfile.TemporaryDirectory()
    header, precompiled = Path(scratch.name, "shared.h"), f"{scratch.name}/shared.pch"
    header.write_text("".join(f"#include <{name}>\n" for name in SHARED_HEADERS))
    compiler = [f"{sys.prefix}/bin/clang-22", "-xc++-header", "-fpch-instantiate-templates"]
    subprocess.run(
        [*compiler, *common, *flags["tools/bench/driver.cc"], header, "-o", precompiled],
        cwd=root,
        check=True,
    )

    def passes(unit: str, files: list[str]) -> bool:
        lines = [
            (f"{file}:{number}", line)
            for file in files
            for number, line in enumerate(Path(file).read_text().splitlines(keepends=True), 1)
        ]
        source = Path(files[0]).absolute()
        if len(files) > 1:
            source = Path(scratch.name, unit.replace("/", "_"))
            source.write_text("".join(line for _, line in lines))
        tidy = [
            f"{sys.prefix}/bin/clang-tidy",
            "--quiet",
            f"--config-file={Path('.clang-tidy').absolute()}",
        ]
        command = [*tidy, str(source), "--", *common, *flags.get(unit, everything)]
        if not unit.startswith("kernels/"):
            command += ["-include-pch", precompiled]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True)
        if done.returncode:
            place = re.compile(rf"{re.escape(str(source))}:(\d+)")
            text = place.sub(lambda found: lines[int(found[1]) - 1][0], done.stdout or done.stderr)
            print(text, flush=True)
        return done.returncode == 0

    os.nice(19)
    files = sys.argv[1:] or output_of("git", "ls-files", "*.cc").split()
    # Files are linted joined as they are compiled, since most of the time goes to their headers.
    unit_of = {file: unit for unit in flags for file in members_of(unit, root)}
    units: dict[str, list[str]] = {}
    for file in files:
        units.setdefault(unit_of.get(file, file), []).append(file)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, units, units.values()))
    print(f"clang-tidy: {len(files)} files in {len(results)} units, {sum(results)} of them clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
