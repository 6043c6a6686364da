import pytest
import torch

from kernelwatch.errors import UserError
from kernelwatch.measure import cards, compat
from kernelwatch.measure.record import NoNumber

NVIDIA_SMI = """#!/bin/sh
case $1 in
*=name) printf 'Tesla T4\\nNVIDIA A100\\nTesla T4\\nNVIDIA H100\\n' ;;
*=uuid) printf 'GPU-aa1\\nGPU-bb2\\nGPU-ac3\\nGPU-dd4\\n' ;;
*=driver_version) printf '1\\n2\\n3\\n4\\n' ;;
-L) echo "GPU 0: Tesla T4 (UUID: GPU-aa1)
GPU 1: NVIDIA A100 (UUID: GPU-bb2)
GPU 2: Tesla T4 (UUID: GPU-ac3)
GPU 3: NVIDIA H100 (UUID: GPU-dd4)
  MIG 3g.40gb     Device  0: (UUID: MIG-ee5)
  MIG 1g.10gb     Device  1: (UUID: MIG-ff6)" ;;
esac
"""


@pytest.fixture(autouse=True)
def no_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv(cards.ORDER, raising=False)


@pytest.fixture
def nvidia(tmp_path):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)


@pytest.mark.parametrize(
    ("visible", "name"),
    [
        ("0", "2x Tesla T4"),
        ("1,0", "NVIDIA A100"),
        ("GPU-bb2", "NVIDIA A100"),
        ("GPU-ac", "2x Tesla T4"),
        ("GPU-a", ""),  # CUDA refuses a prefix that fits two
        ("MIG-ff6", "NVIDIA H100 MIG 1g.10gb"),
        ("3", "NVIDIA H100 MIG 3g.40gb"),
        ("", ""),
        ("-1,1", ""),
        ("NoDevFiles", ""),
    ],
)
def test_the_card_in_use_names_the_machine(nvidia, monkeypatch, visible, name):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert cards.description() == name


def test_figures_are_of_the_card_in_use_and_an_unclear_index_is_refused(nvidia, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert cards.query("driver_version") == "2"
    monkeypatch.setenv(cards.ORDER, "FASTEST_FIRST")
    with pytest.raises(UserError, match="put a UUID in CUDA_VISIBLE_DEVICES"):
        cards.description()


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({}, "AMD gfx90a 740f 416 SIMDs"),
        ({"HIP": "1", "CUDA": "0"}, "AMD gfx942 74a1 1216 SIMDs"),
        ({"ROCR": "GPU-00000000000000ff,0", "CUDA": "0"}, "AMD gfx942 74a1 1216 SIMDs"),
        ({"ROCR": ""}, ""),
    ],
)
def test_amd_cards_are_told_apart(tmp_path, monkeypatch, variables, name):
    gpu = "vendor_id 4098\ngfx_target_version {}\ndevice_id {}\nsimd_count {}\nunique_id {}\n"
    nodes = {0: "vendor_id 0\nsimd_count 0\n", 2: gpu.format(90010, 0x740F, 416, 1)}
    nodes[10] = gpu.format(90402, 0x74A1, 1216, 255)
    for number, text in nodes.items():
        (tmp_path / str(number)).mkdir()
        (tmp_path / f"{number}/properties").write_text(text)
    monkeypatch.setattr(cards, "_AMD_NODES", tmp_path)
    for prefix, value in variables.items():
        monkeypatch.setenv(f"{prefix}_VISIBLE_DEVICES", value)
    assert cards.description() == name


@pytest.mark.parametrize(
    ("built", "card", "runs"),
    [
        ("sm_37 sm_70 sm_75", (8, 0), False),  # PyPI's 1.7.1 on an A100
        ("sm_80 sm_86", (9, 0), False),
        ("sm_80", (8, 9), True),
        ("sm_70 compute_70", (9, 0), True),
        ("sm_75 sm_90 sm_120", (7, 0), False),
        ("sm_90 sm_100 sm_120", (12, 1), True),
        ("gfx90a gfx942", (9, 4), True),
    ],
)
def test_a_build_without_kernels_for_the_card_is_unsupported(monkeypatch, built, card, runs):
    monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: card)
    try:
        outcome = compat.require_kernels_for_gpu()
    except NoNumber as gap:
        outcome = gap.outcome
    assert outcome == (None if runs else "unsupported")


def test_the_drivers_own_complaint_is_unsupported_too():
    error = RuntimeError("CUDA error: no kernel image is available for execution on the device")
    assert compat.explain(error).outcome == "unsupported"
