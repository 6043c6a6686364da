"""The `machine.json` that describes the hardware behind each folder of results.

Numbers from different hardware must never share a series. So a machine is named after its
hardware, and a name is refused once other hardware has stored results under it.
"""

from __future__ import annotations

import json
import platform
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelwatch.errors import UserError
from kernelwatch.measure import hardware
from kernelwatch.system import files

FILE_NAME = "machine.json"
_ASV_FORMAT = 1


def describe(name: str | None = None) -> dict[str, str]:
    """This machine. asv starts a new series when a value changes, so they hold hardware alone."""
    found = hardware.detect()
    return {
        "machine": name or found.name,
        "os": platform.system(),
        "arch": found.arch,
        "cpu": found.cpu,
        "num_cpu": str(found.num_cpu),
        "ram": f"{found.ram_gb}GB",
        "gpu": found.gpu or "none",
    }


def machine_in_header(header: Mapping[str, Any]) -> dict[str, str]:
    """As `describe` gave it. asv's header lists the Python version among the same values."""
    return {key: value for key, value in header["params"].items() if key != "python"}


def register(machine: dict[str, str], results: Path) -> None:
    check(machine, results)
    path = results / machine["machine"] / FILE_NAME
    if not path.exists():
        files.write_json(path, {**machine, "version": _ASV_FORMAT})


def check(machine: dict[str, str], results: Path) -> None:
    """Refuses a name that is no plain folder name, or that other hardware already has."""
    name = machine["machine"]
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise UserError(f"The machine name {name!r} may hold only letters, digits, `.`, `_`, `-`.")
    for key, value in machine.items():
        if re.search(r"[<>&\"']", key + value):
            raise UserError(f"The machine's {key} holds markup, which asv's explorer would render.")
    if differences := _differences_from_stored(machine, results / name / FILE_NAME):
        raise UserError(f"The results of {name} are of other hardware: {'; '.join(differences)}.")


def _differences_from_stored(machine: dict[str, str], path: Path) -> list[str]:
    if not path.exists():
        return []
    try:
        stored = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} cannot be read: {error}") from None
    return [
        f"{key} is {stored.get(key)!r} there and {value!r} here"
        for key, value in machine.items()
        if stored.get(key) != value
    ]
