"""What this machine is, and how much of it this process may use. Linux only."""

from __future__ import annotations

import math
import os
import platform
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Iterator

from kernelwatch.measure import cards

_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Hardware:
    arch: str
    cpu: str
    num_cpu: int
    ram_gb: int
    gpu: str  # empty without one

    @property
    def name(self) -> str:
        """The machine's name in the results: equal hardware, equal name."""
        words = f"{self.cpu} {self.num_cpu}cpu {self.ram_gb}gb {self.gpu}".lower()
        words = re.sub(r"\((r|tm)\)|\b(processor|cpu|nvidia)\b", "", words)
        return re.sub(r"[^a-z0-9]+", "-", words).strip("-")


@lru_cache(maxsize=None)
def detect() -> Hardware:
    info = cpu_info()
    if "model name" in info and "cpu family" in info:
        # A hypervisor may hide the model's name; family and model still tell generations apart.
        cpu = f"{info['model name']} f{info['cpu family']}m{info.get('model', '')}"
    else:
        cpu = f"{platform.machine()} {info.get('CPU implementer', '')} {info.get('CPU part', '')}"
    ram = nominal_gigabytes(proc_bytes("/proc/meminfo", "MemTotal"))
    gpu = _plain(cards.description())
    return Hardware(platform.machine(), _plain(cpu), os.cpu_count() or 1, ram, gpu)


def _plain(text: str) -> str:
    # asv's explorer renders machine fields as HTML.
    return " ".join(re.sub(r"[^\w ()@.+-]", " ", text).split())


def nominal_gigabytes(total: int) -> int:
    """Round up to a usual size: what the kernel reserves changes with its version."""
    gigabytes = max(total / 2**30, 1)
    step = 2.0 ** math.floor(math.log2(gigabytes)) / 4
    return math.ceil(math.ceil(gigabytes / step) * step)


def cpu_info() -> dict[str, str]:
    first = _read(Path("/proc/cpuinfo")).split("\n\n")[0]
    pairs = (line.partition(":") for line in first.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def proc_bytes(path: str, field: str) -> int:
    """A `Field: 123 kB` line of a file in /proc; 0 if the file or the line is gone."""
    match = re.search(rf"^{field}:\s+(\d+) kB", _read(Path(path)), re.MULTILINE)
    return int(match[1]) * 1024 if match else 0


def physical_cores() -> list[int]:
    """One CPU's number for each physical core within the affinity mask."""
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    by_siblings: dict[str | int, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        by_siblings.setdefault(_read(Path(topology.format(cpu))) or cpu, cpu)
    return list(by_siblings.values())


def usable_cores() -> int:
    """Physical cores within the affinity mask and the container's quota."""
    cores = len(physical_cores())
    for group in _cgroups("cpu"):
        quota = _read(group / "cpu.max").split() or [
            _read(group / name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        ]
        if quota[0].isdigit():
            cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return cores


def available_memory() -> int:
    """Bytes that can be taken without swapping or reaching a container's or a job's limit."""
    available = proc_bytes("/proc/meminfo", "MemAvailable")
    for group in _cgroups("memory"):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        if limit.isdigit():
            used = re.search(r"^(?:anon|total_rss) (\d+)", _read(group / "memory.stat"), re.M)
            available = min(available, int(limit) - (int(used[1]) if used else 0))
    return available


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's control groups and their ancestors, in either version's layout."""
    for line in _read(Path("/proc/self/cgroup")).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (_CGROUP / controllers / part for part in (group, *group.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
