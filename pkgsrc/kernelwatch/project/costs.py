"""Reads `machines.toml`: each machine's price and power draw, as the user gives them."""

from __future__ import annotations

import math
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.project import releases

FILE_NAME = "machines.toml"
FORMAT = 1
_FIGURES = dict.fromkeys(("price", "watts"), (int, float))


@dataclass(frozen=True)
class Cost:
    price: float | None = None
    watts: float | None = None


@dataclass(frozen=True)
class Costs:
    price_unit: str = "unit of price"
    entries: dict[tuple[str, str | None], Cost] = field(default_factory=dict)

    def cost_of(self, machine: str, device: str) -> Cost:
        """What the device's entry leaves out comes from the whole machine's."""
        own = self.entries.get((machine, device), Cost())
        general = self.entries.get((machine, None), Cost())
        return Cost(own.price or general.price, own.watts or general.watts)


def load(project: Path) -> Costs:
    path = project / FILE_NAME
    try:
        data = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else {}
        top = {"format": int, "price_unit": str, "machine": list}
        releases.check_fields(data, "the top level", {}, top)
        if data.get("format", FORMAT) != FORMAT:
            raise ValueError(f"format {data['format']} needs a newer kernelwatch")
        costs = Costs(data.get("price_unit", Costs.price_unit))
        for number, row in enumerate(data.get("machine", []), 1):
            where = f"machine {number}"
            releases.check_fields(row, where, {"name": str}, {"device": str, **_FIGURES})
            name, device = row.pop("name"), row.pop("device", None)
            if device not in (None, "cpu", "cuda"):
                raise ValueError(f"{where}: device must be cpu or cuda, not {device!r}")
            if (name, device) in costs.entries:
                raise ValueError(f"{where}: {name} is listed twice")
            if not all(0 < value < math.inf and value is not True for value in row.values()):
                raise ValueError(f"{where}: price and watts must be positive numbers")
            costs.entries[name, device] = Cost(**row)
        return costs
    except (OSError, ValueError) as error:
        raise UserError(f"{path}: {error}") from None
