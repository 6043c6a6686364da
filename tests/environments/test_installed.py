"""What was asked for is what gets installed, whatever uv's settings say."""

import datetime
import sys
from pathlib import Path

import pytest
from support.projects import PYTHON, only_index, releases_toml, write_wheel

from calibration.stand_ins import torch_module
from kernelwatch.environments import installed, installer, new_rows, overlays, stacks
from kernelwatch.errors import UserError
from kernelwatch.project import release_names
from kernelwatch.project.releases import Overlay, Release

OVERRIDE = 'override-dependencies = ["layers==1.15.0"]\n'
ROW = Release("0.1", datetime.date(2020, 1, 1), PYTHON, ("layers==1.16.0",), disk_gb=0.1)


@pytest.fixture(autouse=True)
def folder(tmp_path, cache, monkeypatch):
    """The user works in `src`, and the cache and temporary files lie inside their project."""
    for version in ("1.15.0", "1.16.0"):
        write_wheel(tmp_path / "index", "layers", version, {"layers.py": ""})
    write_wheel(tmp_path / "index", "torch", "0.1", {"torch.py": torch_module("0.1")})
    for name, value in only_index(tmp_path / "index").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for name in ("src", "config/uv"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "src")
    return tmp_path


def overlay():
    return overlays.folder_of(Overlay("layers", "1.16.0"), Path(sys.executable))


def stack():
    stacks.Stack(ROW).create()
    (site,) = stacks.Stack(ROW).folder.glob("venv/lib/*/site-packages")
    return site


@pytest.mark.parametrize("make", [overlay, stack])
@pytest.mark.parametrize("file", ["pyproject.toml", "uv.toml"])
def test_a_projects_settings_are_ignored(folder, monkeypatch, make, file):
    settings = OVERRIDE + 'required-version = "==0.4.0"\n'
    if file == "pyproject.toml":
        settings = f'[project]\nname = "mine"\nversion = "1"\n[tool.uv]\n{settings}'
    (folder / file).write_text(settings)
    (folder / "overrides.txt").write_text("layers==1.15.0")
    monkeypatch.setenv("UV_OVERRIDE", str(folder / "overrides.txt"))
    assert installed.versions_in(make())["layers"] == "1.16.0"


def test_a_users_own_settings_still_lead_to_their_packages(folder, monkeypatch):
    monkeypatch.delenv("PIP_FIND_LINKS")
    (folder / "config/uv/uv.toml").write_text(f'find-links = ["{folder}/index"]')
    assert installed.versions_in(overlay()) == {"layers": "1.16.0"}


@pytest.mark.parametrize("make", [overlay, stack])
def test_a_version_that_a_user_overrides_everywhere_is_refused_and_not_kept(folder, make):
    (folder / "config/uv/uv.toml").write_text(OVERRIDE)
    with pytest.raises(UserError, match=r"layers 1.15.0 in place of layers==1.16.0.*uv.toml"):
        make()
    assert not [*folder.glob("cache/overlays/layers*"), *folder.glob("cache/stacks/*/venv")]


def test_an_overridden_version_is_not_written_into_a_row(folder):
    rows = releases_toml(["0.2"], extra='packages = ["layers==1.15.0"]')
    (folder / "releases.toml").write_text(rows)
    (folder / "config/uv/uv.toml").write_text(OVERRIDE.replace("1.15", "1.16"))
    with pytest.raises(UserError, match=r"layers 1.16.0 in place of layers<=1.15.0"):
        new_rows.add(folder, release_names.parse("torch-0.1"))


@pytest.mark.parametrize("make", [overlay, stack])
def test_what_was_cached_with_another_version_is_made_again(make, capsys):
    options = ["--python", sys.executable, "--target", make()]
    installer.pip("install", *options, "layers==1.15.0", purpose="spoil it")
    assert installed.versions_in(make())["layers"] == "1.16.0"
    assert "has layers 1.15.0 in place of layers==1.16.0" in capsys.readouterr().err
    make()
    assert not capsys.readouterr().err


def test_builds_and_markers_are_no_mismatch():
    wanted = ["torch==2.9.0", "Old_Only; python_version < '3.9'", "mine @ git+https://host/x"]
    versions = {"torch": "2.9.0+cu118", "mine": "1.0.dev0"}
    assert installed.mismatches(wanted, versions, "3.11") == []
    assert installed.mismatches(wanted, versions, "3.8") == ["no old-only"]
