"""Throwaway history repositories, driven through the real commands."""

import atexit
import functools
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from calibration import stand_ins
from kernelwatch.analysis.history import all_points
from kernelwatch.project import new_history
from kernelwatch.system import files as our_files

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
PYTHON = "{}.{}".format(*sys.version_info)
CASE = "'cpu', 'uniform-n5k-e40k-w64', "
VERSION = importlib.metadata.version("torch").partition("+")[0]
SHARED_CACHE = our_files.cache_dir()


def releases_toml(versions, pinned=None, extra=""):
    rows = [
        f'[[release]]\ntorch = "{version}"\ndate = 2020-01-{day:02}\npython = "{PYTHON}"\n'
        f"disk_gb = 0.1\n{extra}"
        for day, version in enumerate(versions, 1)
    ]
    return f'pinned = "torch-{pinned or versions[-1]}"\n' + "\n".join(rows)


def only_index(folder):
    """pip settings under which nothing but this folder's wheels can be installed."""
    env = {"PIP_CONFIG_FILE": os.devnull, "PIP_CONSTRAINT": "", "PIP_NO_INDEX": "1"}
    return {**env, "PIP_FIND_LINKS": folder.as_uri()}


# A release of "torch": the installed one under another version, with a delay in sparse.mm.
_TORCH = """
import sys, time
del sys.modules["torch"]
sys.path.append({site!r})
sys.path.insert(0, {site!r})
import torch
del sys.path[0]
torch.__version__ = {version!r}
def delayed(*arguments, mm=torch.sparse.mm, time=time):
    time.sleep({delay})
    return mm(*arguments)
torch.sparse.mm = delayed
"""


def write_torch(folder, version, delay=0):
    module = _TORCH.format(site=sysconfig.get_path("purelib"), version=version, delay=delay)
    return write_wheel(folder, "torch", version, {"torch.py": module})


def write_wheel(folder, name, version, files, *, python="py3", requires=()):
    needs = "".join(f"Requires-Dist: {item}\n" for item in requires)
    info = f"{name}-{version}.dist-info"
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {python}-none-any\n",
        f"{info}/RECORD": "",
    }
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-{python}-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in files.items():
            wheel.writestr(file, text)
    return path


def empty_environment(folder):
    """Return its site-packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (site,) = folder.glob("lib/*/site-packages")
    return site


@functools.cache
def without_torch():
    """An interpreter with a stand-in for torch, whose import is most of a short command's time."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    (empty_environment(folder) / "torch.py").write_text(stand_ins.torch_module(VERSION))
    return str(folder / "bin/python")


def new_cache(folder):
    """Empty, but for bytecode: without it, each test would compile all of torch's modules."""
    (SHARED_CACHE / "bytecode").mkdir(parents=True, exist_ok=True)
    if not (folder / "cache").exists():
        (folder / "cache").mkdir()
        (folder / "cache/bytecode").symlink_to(SHARED_CACHE / "bytecode")
    return str(folder / "cache")


@dataclass
class Project:
    path: Path
    env: dict = field(default_factory=dict)

    @classmethod
    def create(cls, folder, versions, suites=None, **env):
        """A copy of our own history, with all of its suites by default."""
        path = folder / "a project"
        skip = shutil.ignore_patterns("__pycache__")
        for part in ("benchmarks", "pkgsrc/tunedops"):
            shutil.copytree(ROOT / part, path / part, ignore=skip)
        for name in ("asv.conf.json", ".gitignore"):
            shutil.copy(ROOT / name, path)
        (path / "releases.toml").write_text(releases_toml(versions))
        if suites is not None:
            stand_ins.keep_suites(path, suites)
        project = cls(path, {"KERNELWATCH_CACHE": new_cache(folder), **env})
        project.git("init", "-q", "-b", "some-branch")
        project.commit()
        return project

    @classmethod
    def plain(cls, folder, versions, **benchmarks):
        """With these files of benchmarks alone, no torch, and nothing to compile."""
        project = cls.create(folder, versions, (), KERNELWATCH_PYTHON=without_torch())
        for name, source in benchmarks.items():
            (project.path / f"benchmarks/{name}.py").write_text(source)
        (project.path / "pkgsrc/tunedops/_build.py").unlink()
        project.git("add", "--all")
        project.git("commit", "-q", "--amend", "--no-edit")
        return project

    @classmethod
    def started(cls, folder, suites, **env):
        """As `kernelwatch init` leaves it, but for the suites."""
        new_history.create(folder / "history")
        stand_ins.keep_suites(folder / "history", suites)
        return cls(folder / "history", {"KERNELWATCH_PYTHON": sys.executable, **env})

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
        return subprocess.check_output(command, cwd=self.path, text=True).strip()

    def commit(self):
        self.git("add", "--all", "--", ".", ":!results")
        self.git("commit", "-q", "--allow-empty", "-m", "A step")
        return self.git("rev-parse", "HEAD")

    def run(self, program, *arguments, status=0, shows_traceback=False, **env):
        done = subprocess.run(
            [BIN / program, *map(str, arguments)],
            cwd=self.path,
            env={**os.environ, **self.env, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        assert done.returncode == status, done.stdout
        assert status == 0 or shows_traceback or "Traceback" not in done.stdout, done.stdout
        return done.stdout

    def points(self):
        return {point.id: point for point in all_points(self.path / "results")}

    def snapshot(self):
        return {path: path.read_bytes() for path in self.path.glob("results/**/*.*")}

    def published(self, name):
        return json.loads((self.path / "html" / name).read_text())
