"""Choosing benchmarks by regular expressions, as asv's `-b` does."""

from __future__ import annotations

import re
from collections.abc import Collection


def matches(patterns: Collection[str], name: str) -> bool:
    """Without a pattern, every name does."""
    return not patterns or any(re.search(pattern, name) for pattern in patterns)


def exact_pattern(name: str) -> str:
    return f"^{re.escape(name)}$"
