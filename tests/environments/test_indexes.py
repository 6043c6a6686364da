"""A row's own index, against servers of our own on loopback."""

import base64
import datetime
import http.server
import json
import subprocess
import threading

import pytest
from support.projects import PYTHON, Project, only_index, releases_toml, write_wheel

from kernelwatch.cli.main import main
from kernelwatch.environments import package_index, stacks
from kernelwatch.errors import UserError
from kernelwatch.project import releases

TOKEN = "s3cr3t-t0ken"
TORCH = """
from types import SimpleNamespace
__version__, version, SOURCE = "2.9.0", SimpleNamespace(cuda=None), {!r}
cuda = SimpleNamespace(is_available=bool)
"""


def torch_wheel(folder, source):
    return write_wheel(folder, "torch", "2.9.0", {"torch.py": TORCH.format(source)})


@pytest.fixture
def index(tmp_path):
    """It wants a password, and answers with `status` once that is set."""
    wheel = torch_wheel(tmp_path / "own", "own")
    expected = "Basic " + base64.b64encode(f"user:{TOKEN}".encode()).decode()
    file = {"filename": wheel.name, "url": f"/{wheel.name}", "hashes": {}}
    page = {"meta": {"api-version": "1.1"}, "name": "torch", "versions": ["2.9.0"]}
    page["files"] = [{**file, "upload-time": "2025-10-15T08:00:00Z"}]
    answers = {
        "/simple/torch/": ("application/vnd.pypi.simple.v1+json", json.dumps(page).encode()),
        "/links.html": ("text/html", f'<a href="{wheel.name}">torch</a>'.encode()),
        f"/{wheel.name}": ("application/zip", wheel.read_bytes()),
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            kind, body = answers.get(self.path, ("text/plain", b""))
            known = self.headers["Authorization"] == expected
            self.send_response(server.status or (401 if not known else 200 if body else 404))
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.url = None, f"http://user:$MY_TOKEN@127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def project(tmp_path, cache, monkeypatch):
    (tmp_path / "usual").mkdir()
    for name, value in {**only_index(tmp_path / "usual"), "MY_TOKEN": TOKEN}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(package_index, "PYTHONS", [PYTHON])
    (tmp_path / "releases.toml").write_text(releases_toml(["2.5.1"]))
    (tmp_path / "asv.conf.json").write_text('{"version": 1, "repo": "."}')
    monkeypatch.chdir(tmp_path)
    return tmp_path


def source_of_stack(project):
    stack = stacks.Stack(releases.load(project).find("torch-2.9.0"))
    stack.create()
    return Project(project).run(stack.python, "-c", "import torch; print(torch.SOURCE)").strip()


@pytest.mark.parametrize("how", [["--add", "torch-2.9.0"], ["--add-newest"]])
@pytest.mark.parametrize("secret", ["user:hunter2@host", "hunter2@host", "host/x?token=hunter2"])
def test_an_address_with_a_secret_is_refused(project, capsys, how, secret):
    assert main(["releases", *how, "--index", f"https://{secret}.invalid/simple"]) == 2
    said = capsys.readouterr().err
    assert "user:$INDEX_TOKEN@" in said and "hunter2" not in said
    assert "2.9.0" not in (project / "releases.toml").read_text()


@pytest.mark.parametrize("page", ["simple", "links.html"])
def test_a_password_reaches_the_index_and_no_file_or_argument(project, index, monkeypatch, page):
    commands, run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda c, **k: commands.append(c) or run(c, **k))
    assert main(["releases", "--add", "torch-2.9.0", "--index", f"{index.url}/{page}"]) == 0
    assert source_of_stack(project) == "own"
    assert TOKEN not in (project / "releases.toml").read_text() + repr(commands)
    day = datetime.date(2025, 10, 15) if page == "simple" else datetime.date.today()
    assert releases.load(project).find("torch-2.9.0").date == day


@pytest.mark.parametrize("status", [401, 403, 429, 500, 503])
def test_an_index_that_fails_is_not_taken_to_lack_the_version(project, index, capsys, status):
    index.status = status
    assert main(["releases", "--add", "torch-2.9.0", "--index", f"{index.url}/simple"]) == 2
    said = capsys.readouterr().err
    assert "could not be asked" in said and str(status) in said.split("\n")[1]
    assert "has no" not in said and TOKEN not in said


@pytest.mark.parametrize("setting", ["UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "uv.toml"])
def test_no_setting_of_uv_beats_a_rows_index(project, index, monkeypatch, setting):
    wheel = torch_wheel(project / "other/torch", "other")
    (wheel.parent / "index.html").write_text(f'<a href="{wheel.name}">torch</a>')
    if setting == "uv.toml":
        other = (project / "other").as_uri()
        (project / "uv.toml").write_text(f'reinstall = true\n[[index]]\nurl = "{other}"')
    else:
        monkeypatch.setenv(setting, (wheel.parents["LINKS" not in setting]).as_uri())
    monkeypatch.setenv("PIP_TIMEOUT", "60.0")
    row = releases_toml(["2.9.0"], extra=f'indexes.torch = "{index.url}/simple"')
    (project / "releases.toml").write_text(row)
    assert source_of_stack(project) == "own"


def test_a_variable_that_is_not_set_is_named(project, index, monkeypatch):
    monkeypatch.delenv("MY_TOKEN")
    row = releases_toml(["2.9.0"], extra=f'indexes.torch = "{index.url}/simple"')
    (project / "releases.toml").write_text(row)
    with pytest.raises(UserError, match="MY_TOKEN, which is not set"):
        source_of_stack(project)
