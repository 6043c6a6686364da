"""What a history can do without, where only kernelwatch's own work is of interest."""

from collections.abc import Collection
from pathlib import Path

_TORCH = """
import sys
from unittest.mock import MagicMock
sys.modules["torch"] = torch = MagicMock(__version__={version!r}, __config__=MagicMock(show=str))
torch.cuda.is_available = torch.cuda.is_initialized = torch.get_num_threads = bool
torch.version.cuda = None
"""


def torch_module(version: str) -> str:
    """The source of a torch.py that imports at once, for benchmarks that never call it."""
    return _TORCH.format(version=version)


def keep_suites(history: Path, names: Collection[str]) -> None:
    """Remove the other files of `benchmarks/`, and with them their imports."""
    for path in history.glob("benchmarks/[a-z]*.py"):
        if path.stem not in names:
            path.unlink()
