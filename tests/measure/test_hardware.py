import pytest

from kernelwatch.errors import UserError
from kernelwatch.measure import hardware, settings


def test_the_name_comes_from_the_hardware():
    found = hardware.Hardware("x86_64", "Intel(R) Xeon(R) CPU E5 f6m79", 8, 64, "2x NVIDIA H100")
    assert found.name == "intel-xeon-e5-f6m79-8cpu-64gb-2x-h100"


@pytest.mark.parametrize(("gibibytes", "nominal"), [(23.2, 24), (23.6, 24), (125.8, 128), (7.6, 8)])
def test_what_the_kernel_reserves_does_not_rename_a_machine(gibibytes, nominal):
    assert hardware.nominal_gigabytes(gibibytes * 2**30) == nominal


def test_a_containers_limits_are_honoured(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("5000")
    (tmp_path / "memory.stat").write_text("anon 1200\nfile 3000")
    (tmp_path / "cpu.max").write_text("50000 100000")
    monkeypatch.setattr(hardware, "_cgroups", lambda controller: [tmp_path])
    assert (hardware.available_memory(), hardware.usable_cores()) == (3800, 1)


@pytest.mark.parametrize("name", ["PRESET", "THREADS", "TIMEOUT", "MEMORY_GB"])
@pytest.mark.parametrize("value", ["many", "-1", "nan"])
def test_a_bad_setting_is_named(name, value, monkeypatch):
    monkeypatch.setenv(f"KERNELWATCH_{name}", value)
    with pytest.raises(UserError, match=f"KERNELWATCH_{name}.*{value}"):
        settings.validate()
