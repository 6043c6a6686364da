"""The real NVRTC, which needs no GPU."""

import locale
import re
from types import SimpleNamespace

import pytest
import torch

from tunedops.backends import nvrtc, teams

DEFINES = ("ELEMENT=float", "VECTOR=4", "TEAM=32", "POWER=SQUARE")


@pytest.fixture
def image(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEDOPS_CACHE", str(tmp_path))
    compiler = nvrtc.Compiler("12")
    return lambda capability: compiler.image("distance.cu", DEFINES, capability)


def test_a_card_newer_than_the_compiler_gets_ptx_for_the_newest_that_it_knows(image):
    assert image((9, 0)).startswith(b"\x7fELF")
    ptx = image((20, 0))
    assert int(re.search(rb"\.target sm_(\d+)", ptx)[1]) >= 90
    assert ptx.endswith(b"\0")  # the driver reads it as a C string


def test_a_damaged_kernel_is_compiled_again(image, tmp_path):
    whole = image((8, 0))
    (cached,) = tmp_path.iterdir()
    cached.write_bytes(cached.read_bytes()[:100])
    assert image((8, 0)) == whole


def test_compiling_leaves_the_locale_as_it_was(image):
    usual = locale.setlocale(locale.LC_ALL)
    locale.setlocale(locale.LC_CTYPE, "C.UTF-8")
    try:
        image((8, 0))
        assert locale.getencoding() == "UTF-8"
    finally:
        locale.setlocale(locale.LC_ALL, usual)


@pytest.mark.parametrize("name", teams.KERNELS)
def test_each_rowwise_kernel_compiles_with_the_state_that_the_host_expects(monkeypatch, name):
    compiler = nvrtc.Compiler("12")
    driver = SimpleNamespace(kernel=lambda _, file, __, *flags: compiler.image(file, flags, (8, 0)))
    monkeypatch.setattr(teams, "cuda_driver", lambda: driver)
    for dtype, channels, flag in [(torch.bfloat16, 520, True), (torch.float64, 3, False)]:
        bound = teams.bind.__wrapped__(name, "run", 0, dtype, channels, flag, flag, flag)
        assert bound.kernel.startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("file", "defines"),
    [
        ("group.cu", ()),
        ("merge.cu", ()),
        ("relations.cu", ("KEY=int",)),
        ("relations.cu", ("KEY=i64",)),
        ("scatter.cu", ("ELEMENT=double", "VECTOR=1")),
        ("scatter.cu", ("ELEMENT=Brain", "VECTOR=1")),
        ("segments.cu", ("ELEMENT=double", "TILE_M=64", "TILE_N=64")),
        ("segments.cu", ("ELEMENT=float", "TILE_M=16", "TILE_N=32")),
    ],
)
def test_each_other_kernel_compiles(file, defines):
    assert nvrtc.Compiler("12").image(file, defines, (8, 0)).startswith(b"\x7fELF")


@pytest.mark.parametrize("installed", ["libnvrtc.so.11.1", "libnvrtc.so.11.2"])
def test_cuda_11s_compiler_is_sought_by_its_real_names(monkeypatch, tmp_path, installed):
    def load(name):
        if name != installed:
            raise OSError(name)
        return name

    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setattr(nvrtc.ctypes, "CDLL", load)
    assert nvrtc._load("11") == installed
