"""The manual's three terminals, and who gets through mutual TLS."""

import contextlib
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
from pathlib import Path

from server.tests.servers import Server, finish
from tests.harness import AGGREX, load, run, save

MANUAL = Path("docs/server.md").absolute()
EXAMPLES = Path("examples/clients").absolute()
OPENSSL = Path(os.environ["AGGREX_ENV"], "bin/openssl")


def test_the_manual():
    shutil.copytree(EXAMPLES, ".", copy_function=shutil.copyfile, dirs_exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        text = MANUAL.read_text().replace(":7443", f":{free.getsockname()[1]}")
    setup, *terminals, again = re.findall(r"^```sh\n(.*?)^```", text, re.DOTALL | re.MULTILINE)[:5]
    env = os.environ | {"PATH": f"{Path(AGGREX).parent}:{os.environ['PATH']}"}

    def end(process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)

    for scripts in [setup], terminals, [again]:
        with contextlib.ExitStack() as stack:
            options = {"env": env, "stderr": subprocess.PIPE, "start_new_session": True}
            shells = [subprocess.Popen(["bash", "-ec", script], **options) for script in scripts]
            for shell in shells:
                stack.callback(end, shell)
            for shell in shells:
                finish(shell)
    served, repeated = load("run/model.safetensors"), load("again.safetensors")
    assert Path("run/reports/3.json").exists()
    for name, first in load("global.safetensors").items():
        assert served[name].tobytes() == repeated[name].tobytes() != first.tobytes()


def reissue(folder, *validity):
    """Has OpenSSL's own command sign alice's key again."""
    shutil.copytree("pki/clients/alice", folder)
    command = [OPENSSL, "req", "-x509", "-key", f"{folder}/tls.key", "-subj", "/CN=alice"]
    command += ["-CA", "pki/ca.crt", "-CAkey", "pki/ca.key", "-out", f"{folder}/tls.crt"]
    subprocess.run([*command, *validity], check=True, capture_output=True)


def is_served(port, folder):
    """Whether the server speaks HTTP/2 to a client that checks nothing of its own certificate."""
    context = ssl.create_default_context(cafile="pki/ca.crt")
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols(["h2"])
    if folder:
        context.load_cert_chain(f"{folder}/tls.crt", f"{folder}/tls.key")
    plain = socket.create_connection(("127.0.0.1", port), timeout=60)
    with context.wrap_socket(plain, server_hostname="127.0.0.1") as connection:
        try:
            return bool(connection.recv(9))
        except (ssl.SSLError, ConnectionError):
            return False


def test_only_the_authoritys_clients_get_in():
    run("certify", "--dir", "pki", "--host", "127.0.0.1")
    run("certify", "--dir", "pki", "--client", "alice")
    run("certify", "--dir", "other", "--client", "alice")
    reissue("renewed", "-days", "1")
    reissue("expired", "-not_before", "20200101000000Z", "-not_after", "20200102000000Z")
    with Server([0], "--clients", 1, security=("--tls", "pki/server")) as server:
        for folder in "pki/clients/alice", "renewed":
            assert is_served(server.port, folder)
        for folder in None, "other/clients/alice", "expired", "pki/server":
            assert not is_served(server.port, folder)

        def submit(*options, status=1, host="127.0.0.1"):
            common = "--server", f"{host}:{server.port}", "--retry", 0, save("a.safetensors", [1])
            return run("submit", *common, *options, status=status).stderr

        assert "has expired" in submit("--tls", "expired")
        assert "verify failed" in submit("--tls", "other/clients/alice")
        shutil.copyfile("pki/ca.crt", "other/clients/alice/ca.crt")
        assert "certificate" in submit("--tls", "other/clients/alice")
        assert "TLS" in submit("--insecure", "--client", "alice")
        assert "handshake failed" in submit("--tls", "renewed", host="localhost")
        assert "does not name 'bob'" in submit("--tls", "renewed", "--client", "bob")
        submit("--tls", "renewed", status=0)
        assert server.weights(1) == {"alice": 1}


def test_without_tls_only_loopback_will_do():
    with Server([0], "--clients", 1) as server:
        everywhere = f"0.0.0.0:{server.port}"
        for command in ("status", "--server"), ("serve", "--dir", "d", "--clients", 1, "--listen"):
            assert "--tls" in run(*command, everywhere, status=2).stderr
            assert "loopback only" in run(*command, everywhere, "--insecure", status=2).stderr


def test_the_authority_replaces_nothing_and_keeps_keys_private():
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    run("certify", "--dir", "pki", "--client", "alice")
    before = files()
    for options in ("--client", "alice"), ("--client", "../up"), ("--host", "a,DNS:b"):
        run("certify", "--dir", "pki", "--client", "bob", *options, status=2)
    assert files() == before and not Path("pki/clients/bob").exists()
    assert {path.stat().st_mode & 0o777 for path in Path().rglob("*.key")} == {0o600}
