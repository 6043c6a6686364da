"""The plugin that `asv.conf.json` loads. All use of asv's internals lives in this package.

`patches.py` lists that use, with the reasons.
"""

from importlib.metadata import version

from asv import util

from kernelwatch.asv_plugin import environment, patches, repository
from kernelwatch.system import pipes

__all__ = ["environment", "repository", "setup"]  # importing registers their classes

PINNED = {"asv": "0.6.6", "asv_runner": "0.3.2"}


def setup() -> None:
    for name, wanted in PINNED.items():
        if version(name) != wanted:
            raise util.UserError(f"kernelwatch needs {name}=={wanted}, not {version(name)}.")
    pipes.outlast_readers()
    patches.apply()
