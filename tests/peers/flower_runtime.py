"""Runs a Flower app on Flower's deployment runtime: a SuperLink and SuperNodes on loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

PROJECT = """
[project]
name = "app"
version = "1.0.0"
dependencies = []

[tool.flwr.app]
publisher = "aggrex"

[tool.flwr.app.components]
serverapp = "app:server"
clientapp = "app:client"
"""


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [s.getsockname()[1] for s in sockets]


def wait_for(port, process):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise RuntimeError("the SuperLink did not start")


def end(process):
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def run_app(source, folder, nodes, timeout=400, **variables):
    """Runs the file `source`, which defines `server` and `client`, and returns all the logs.

    Node i has node_config["partition-id"] == i. `variables` are added to the environment.
    """
    (folder / "app").mkdir()
    (folder / "app/app.py").write_text(Path(source).read_text())
    (folder / "app/pyproject.toml").write_text(PROJECT)
    link, *node_ports = free_ports(1 + nodes)
    (folder / "cli").mkdir()
    (folder / "cli/config.toml").write_text(
        f'[superlink]\ndefault = "test"\n[superlink.test]\n'
        f'address = "127.0.0.1:{link}"\ninsecure = true\n'
    )
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "OPENBLAS_NUM_THREADS": "1",
        **variables,
    }

    with contextlib.ExitStack() as stack:

        def start(name, *command):
            process = subprocess.Popen(
                [str(word) for word in command],
                env=environment | {"FLWR_HOME": str(folder / name)},
                cwd=folder,
                stdout=stack.enter_context(open(folder / f"{name}.log", "w")),
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            stack.callback(end, process)
            return process

        listen = ["--insecure", "--host", "127.0.0.1", "--port"]
        wait_for(link, start("link", "flower-superlink", *listen, link))
        for i, port in enumerate(node_ports):
            options = ["--superlink", f"127.0.0.1:{link}", "--node-config", f"partition-id={i}"]
            start(f"node{i}", "flower-supernode", *listen, port, *options)
        with contextlib.suppress(subprocess.TimeoutExpired):  # The logs show where it hung.
            start("cli", "flwr", "run", "app", "test", "--stream").wait(timeout)
    return "\n".join(f"== {log.name}\n{log.read_text()}" for log in sorted(folder.glob("*.log")))
