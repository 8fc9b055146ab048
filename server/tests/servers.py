"""Servers, clients and a faulty network between them, all on loopback."""

import contextlib
import json
import re
import socket
import subprocess
import threading
import time
from pathlib import Path

from tests.harness import AGGREX, load, run, save


def until(condition, seconds=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def finish(process, status=0):
    _, text = process.communicate(timeout=60)
    assert process.returncode == status, text
    return text


class Server(contextlib.ExitStack):
    """Runs in `run`, from `model`, in the working directory. Leaving ends all that it started."""

    def __init__(self, model, *options, security=("--insecure",)):
        super().__init__()
        self.options = [*options, *security]
        if model is not None:
            self.options += ["--model", save("first.safetensors", model)]
        self.port = 0

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def spawn(self, *args, stderr=subprocess.PIPE):
        process = subprocess.Popen([AGGREX, *map(str, args)], stderr=stderr, text=True)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def start(self, wait=True):
        address = f"127.0.0.1:{self.port}"
        with open("log", "w") as log:
            self.process = self.spawn(
                "serve", "--listen", address, "--dir", "run", *self.options, stderr=log
            )

        def listening():
            assert self.process.poll() is None, self.log()
            return re.search(r"Listening on \S+:(\d+)", self.log())

        if wait:
            self.port = int(until(listening)[1])

    def kill(self):
        self.process.kill()
        assert self.process.wait() == -9, self.log()

    def log(self):
        return Path("log").read_text()

    def model(self):
        return load("run/model.safetensors")

    def report(self, number):
        return json.loads(Path(f"run/reports/{number}.json").read_text())

    def weights(self, number):
        return {client["id"]: client["weight"] for client in self.report(number)["accepted"]}

    def at(self, port=None):
        return "--server", f"127.0.0.1:{port or self.port}", "--insecure"

    def status(self):
        return json.loads(run("status", *self.at()).stdout)

    def pull(self, path, *options):
        return run("pull", *self.at(), "-o", path, *options, timeout=60)

    def send(self, client, model, *options, via=None):
        """Starts `aggrex submit`; `model` is a path, or tensors."""
        if not isinstance(model, str):
            model = save(f"{client.encode().hex()}.safetensors", model)
        port = via and via.port
        return self.spawn("submit", *self.at(port), "--client", client, *options, model)

    def submit(self, client, model, *options, status=0, via=None):
        return finish(self.send(client, model, *options, via=via), status)


class Proxy:
    """Once `after` bytes have gone to the server, holds back more or, with `mute`, the answers."""

    def __init__(self, server, after, mute=False):
        self.tripped = threading.Event()
        self._server, self._after, self._mute = server, after, mute
        self._sockets, self._held, self._sent = [], [], 0
        self._lock = threading.Lock()
        self._listener = server.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port = self._listener.getsockname()[1]
        server.callback(self._listener.shutdown, socket.SHUT_RDWR)
        server.callback(self.mend)
        threading.Thread(target=self._accept, daemon=True).start()

    def release(self):
        """Passes on what was held back, and holds back no more."""
        with self._lock:
            self._after = float("inf")
            for target, data in self._held:
                target.sendall(data)

    def mend(self):
        """Cuts the connections that there are, and leaves later ones alone."""
        with self._lock:
            self._after = float("inf")
            for end in self._sockets:
                with end, contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                with contextlib.suppress(ConnectionError):
                    server = socket.create_connection(("127.0.0.1", self._server.port))
                    self._sockets += [client, server]
                    for ends in (client, server, True), (server, client, False):
                        threading.Thread(target=self._pump, args=ends, daemon=True).start()
                    continue
                client.close()

    def _pump(self, source, target, upward):
        with contextlib.suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                with self._lock:
                    self._sent += len(data) * upward
                    if self._sent > self._after:
                        self.tripped.set()
                        if upward != self._mute:
                            self._held.append((target, data))
                            continue
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
