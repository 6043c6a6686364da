"""What an interpreter's torch really is."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.system import commands

_PROBE = """
import json, sys, sysconfig, torch
gpu = torch.cuda.is_available()
print(json.dumps({
    "tag": "cp%d%d-%s" % (*sys.version_info[:2], sysconfig.get_platform()),
    "torch": str(torch.__version__),
    "cuda": torch.version.cuda,
    "gpu_arch": "%d.%d" % torch.cuda.get_device_capability() if gpu else None,
}))
"""


@dataclass(frozen=True)
class Interpreter:
    python: Path
    tag: str
    torch: str
    cuda: str | None  # the toolkit that torch was built with
    gpu_arch: str | None  # the compute capability of the GPU that it sees


def probe(python: Path) -> Interpreter:
    output = commands.run([python, "-c", _PROBE], f"import torch in {python}")
    return Interpreter(python, **json.loads(output.splitlines()[-1]))
