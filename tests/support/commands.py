"""Two environments that share the tests' own torch, and checks of commands between them."""

import json
import os
import subprocess
import sysconfig
import zlib
from dataclasses import dataclass

from support import kernels
from support.projects import BIN, empty_environment

# The start of a script. It updates by hand, as an optimizer's import would double each start.
PROLOGUE = """
import os, sys, time, torch
NEW = sys.prefix.endswith("new")
model, x = torch.nn.Linear(4, 1), torch.randn(8, 4)
def step(seconds=0.01):
    model.zero_grad()
    model(x).square().mean().backward()
    time.sleep(seconds)
"""


def add_environment(folder):
    site = empty_environment(folder)
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return site


@dataclass
class Answer:
    status: int
    out: str
    err: str

    @property
    def text(self):
        """On one line, wherever it was wrapped."""
        return " ".join((self.out + self.err).split())

    @property
    def report(self):
        return json.loads(self.out)

    def case(self, key):
        return next(c for c in self.report["cases"] if c["benchmark"].endswith(f".track_{key}"))


def check(folder, *arguments, kernel="", **env):
    return kernelwatch(folder, "check", *arguments, kernel=kernel, **env)


def kernelwatch(folder, *arguments, kernel="", **env):
    done = subprocess.run(
        [*kernels.prefix(kernel), BIN / "kernelwatch", *map(str, arguments)],
        cwd=folder,
        env={**os.environ, **env},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert "kernelwatch/cli" not in done.stderr, done.stderr  # no traceback of ours
    return Answer(done.returncode, done.stdout, done.stderr)


def add_package(site, name, version, code="", requires=()):
    """As pip would leave it."""
    (site / name).mkdir()
    (site / name / "__init__.py").write_text(code)
    (info := site / f"{name}-{version}.dist-info").mkdir()
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    (info / "METADATA").write_text("\n".join(lines))
    (info / "RECORD").write_text(f"{name}/__init__.py,sha256={zlib.crc32(code.encode())},1\n")
