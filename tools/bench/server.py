"""Measures `aggrex serve` on loopback; docs/server.md has the figures and the method.

The case `flower` needs 20 GB of memory.
"""

import argparse
import contextlib
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from tools.bench.cohort import Cohort
from tools.bench.timing import AGGREX

ROUNDS = 3
Process = subprocess.Popen[str]


def _aggrex(*args: object) -> None:
    done = subprocess.run([AGGREX, *map(str, args)], capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise RuntimeError(done.stderr)


@contextlib.contextmanager
def _running(*command: object, log: Path) -> Iterator[Process]:
    quiet = os.environ | {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    with (
        log.open("a") as errors,
        subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=errors, text=True, env=quiet
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def _mib(process: Process, field: str = "VmHWM") -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) // 1024


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


def _await(process: Process, log: Path, text: str) -> None:
    while text not in log.read_text():
        if process.poll() is not None:
            raise RuntimeError(log.read_text())
        time.sleep(0.05)


@contextlib.contextmanager
def _serving(folder: Path, model: Path, *options: object) -> Iterator[tuple[Process, str]]:
    address, log = _free_address(), folder.with_suffix(".log")
    options = "--listen", address, "--dir", folder, "--model", model, *options
    with _running(AGGREX, "serve", *options, log=log) as server:
        _await(server, log, "Listening")
        yield server, address


def _timed(work: Callable[[int], None], count: int, at_once: int) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(work, range(count)))
    return time.perf_counter() - start


def _certify(folder: Path, clients: int) -> Path:
    names = [f"--client={i}" for i in range(clients)]
    _aggrex("certify", "--dir", folder / "pki", "--host", "127.0.0.1", *names)
    return folder / "pki"


def crowd(folder: Path) -> None:
    cohort, clients = Cohort("resnet", "float32", folder), 1000
    files, base, pki = cohort.files, cohort.base_file, _certify(folder, clients)
    options = "--spec", "drive | mean", "--clients", clients, "--tls", pki / "server"
    resident: list[int] = []
    with _serving(folder / "run", base, *options) as (server, address):

        def work(i: int) -> None:
            held = ["--base", base] if i % 5 else []
            tls = pki / f"clients/{i}"
            _aggrex("submit", "--server", address, "--tls", tls, *held, files[i % len(files)])
            resident.append(_mib(server, "VmRSS"))

        seconds = _timed(work, clients, 200)
        accepted = json.loads((folder / "run/reports/1.json").read_text())["accepted"]
        print(f"DRIVE round: {len(accepted)} clients in {seconds:.0f} s, peak {_mib(server)} MiB")
    print("  MiB after", ", ".join(f"{n}: {resident[n]}" for n in (50, 100, 250, 500, 750, 990)))


def large(folder: Path) -> None:
    values, pki = 600_000_000, _certify(folder, 2)
    pattern = np.resize(np.arange(1009, dtype="f4"), values)
    for name, shift in ("first", 0), ("0", 1), ("1", 3):
        save_file({"x": pattern + shift}, folder / f"{name}.safetensors")
    os.sync()
    options = "--clients", 2, "--tls", pki / "server"
    with _serving(folder / "run", folder / "first.safetensors", *options) as (server, address):

        def work(i: int) -> None:
            common = "--server", address, "--tls", pki / f"clients/{i}"
            base = folder / f"base{i}.safetensors"
            _aggrex("pull", *common, "-o", base)
            _aggrex("submit", *common, "--base", base, folder / f"{i}.safetensors")

        seconds = _timed(work, 2, 2)
        print(f"{pattern.nbytes / 2**30:.2f} GiB model: {seconds:.0f} s, peak {_mib(server)} MiB")
    if not np.array_equal(load_file(folder / "run/model.safetensors")["x"], pattern + 2):
        raise RuntimeError("the result is wrong")


def _own_rounds(cohort: Cohort, folder: Path, *options: object) -> tuple[list[float], int]:
    # The clients' disks would be their own, so they do not share the server's.
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as theirs,
        _serving(folder, cohort.base_file, "--clients", cohort.count, "--insecure", *options) as (
            server,
            address,
        ),
    ):

        def work(i: int) -> None:
            common, base = ("--server", address, "--insecure"), Path(theirs, f"{i}.safetensors")
            _aggrex("pull", *common, "-o", base)
            own = "--client", i, "--weight", cohort.weights[i], "--base", base
            _aggrex("submit", *common, *own, cohort.files[i])
            base.unlink()

        return [_timed(work, cohort.count, cohort.count) for _ in range(ROUNDS)], _mib(server)


def _flower_rounds(cohort: Cohort, out: Path) -> tuple[list[float], int]:
    address, log = _free_address(), out.with_suffix(".log")
    end = sys.executable, "-m", "tools.bench.flower_grpc"
    with contextlib.ExitStack() as stack:
        arguments = address, cohort.count, ROUNDS, cohort.base_file, out
        server = stack.enter_context(_running(*end, "server", *arguments, log=log))
        _await(server, log, "server running")
        for weight, file in zip(cohort.weights, cohort.files, strict=True):
            stack.enter_context(_running(*end, "client", address, int(weight), file, log=log))
        assert server.stdout is not None
        seconds = [float(server.stdout.readline()) for _ in range(ROUNDS)]
        peak = _mib(server)
        server.wait(120)
    return seconds, peak


def flower(folder: Path) -> None:
    cohort = Cohort("resnet", "float32", folder)
    _ = cohort.files, cohort.base_file
    del cohort.clients
    os.sync()
    out = folder / "flower.safetensors"
    results = {
        "aggrex serve": _own_rounds(cohort, folder / "run"),
        "aggrex serve --memory 0": _own_rounds(cohort, folder / "lean", "--memory", 0),
        f"Flower {version('flwr')}": _flower_rounds(cohort, out),
    }
    ours = load_file(folder / "run/model.safetensors")
    for name, tensor in load_file(out).items():
        np.testing.assert_allclose(ours[name], tensor, atol=1e-7)
    for name, (seconds, peak) in results.items():
        each = ", ".join(f"{one:.2f}" for one in seconds)
        print(f"{name}: median {statistics.median(seconds):.2f} s ({each}), peak {peak} MiB")


def main() -> None:
    cases = {case.__name__: case for case in (crowd, large, flower)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", nargs="+", choices=cases, default=list(cases))
    for name in parser.parse_args().case:
        with tempfile.TemporaryDirectory() as folder:
            cases[name](Path(folder))


if __name__ == "__main__":
    main()
