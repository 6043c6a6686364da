"""What a command prints for `--json`."""

from __future__ import annotations

import dataclasses
import json
from typing import Any


def print_json(data: object) -> None:
    """A dataclass anywhere in it becomes an object of its fields."""
    print(json.dumps(data, indent=1, default=fields_by_name))


def fields_by_name(record: Any) -> dict[str, Any]:
    """Unlike `dataclasses.asdict`, this copies nothing, which for a long report takes long."""
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
