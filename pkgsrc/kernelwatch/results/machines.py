"""The `machine.json` of each folder of results."""

from __future__ import annotations

import json
import platform
import re
from pathlib import Path
from typing import Any

from kernelwatch.errors import UserError
from kernelwatch.measure import hardware
from kernelwatch.system import files

_ASV_FORMAT = 1


def describe(name: str | None = None) -> dict[str, str]:
    """asv starts a new series when any of these changes, so they hold hardware alone."""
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


def machine_in_header(header: dict[str, Any]) -> dict[str, str]:
    """The machine in a result file's header."""
    return {key: value for key, value in header["params"].items() if key != "python"}


def check(machine: dict[str, str], results: Path) -> None:
    """Refuse a name that is no plain folder name, or that other hardware already has."""
    name = machine["machine"]
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise UserError(f"The machine name {name!r} may hold only letters, digits, `.`, `_`, `-`.")
    for key, value in machine.items():
        if re.search(r"[<>&\"']", key + value):
            raise UserError(f"The machine's {key} holds markup, which asv's explorer would render.")
    path = results / name / "machine.json"
    if path.exists():
        try:
            stored = json.loads(path.read_bytes())
        except ValueError as error:
            raise UserError(f"{path} cannot be read: {error}") from None
        differences = [
            f"{key} is {stored.get(key)!r} there and {value!r} here"
            for key, value in machine.items()
            if stored.get(key) != value
        ]
        if differences:
            raise UserError(
                f"The results of {name} are of other hardware: {'; '.join(differences)}."
            )


def register(machine: dict[str, str], results: Path) -> None:
    check(machine, results)
    path = results / machine["machine"] / "machine.json"
    if not path.exists():
        files.write_json(path, {**machine, "version": _ASV_FORMAT})
