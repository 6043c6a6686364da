"""uv under pip's settings, against an index of our own on loopback."""

import functools
import http.server
import os
import ssl
import subprocess
import sys
import threading

import pytest
from support.projects import write_wheel

from kernelwatch.environments import installer
from kernelwatch.errors import UserError


@pytest.fixture
def private_index(tmp_path):
    wheel = write_wheel(tmp_path / "simple/secret", "secret", "1.0", {"secret.py": ""})
    (wheel.parent / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')

    def certificate(name, *options):
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
        curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        command = ["openssl", "req", "-x509", *curve, *files, *options]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    certificate("authority")
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    certificate("server", "-CA", "authority.pem", "-CAkey", "authority.key", *extensions)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}/simple"
        server.shutdown()


def test_pips_index_and_certificate_reach_uv(private_index, tmp_path, cache, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")

    def install(name, *lines):
        (tmp_path / name).write_text(
            "\n".join(["[install]", f"index-url = {private_index}", *lines])
        )
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / name))
        options = ["--python", sys.executable, "--target", tmp_path / "site"]
        installer.pip("install", *options, "secret", purpose="install it")

    shut_out = "extra-index-url = ", "find-links = no-such-folder"
    with pytest.raises(UserError, match=r"(?i)certificate"):
        install("without.conf", *shut_out)
    install("with.conf", *shut_out, f"cert = {tmp_path}/authority.pem")
    assert (tmp_path / "site/secret.py").exists()
