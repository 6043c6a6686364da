"""The plugin that `asv.conf.json` loads. All use of asv's internals lives in this package.

asv has plugin classes for repositories and environments. For the rest it has no fitting hook, so
`setup` wraps a few of its functions. That is why asv and its runner are pinned exactly.
"""

from importlib.metadata import version

from asv import util

from kernelwatch.timeline.asv_plugin import (
    environment,
    publisher,
    recording,
    reporting,
    repository,
    selection,
    storage,
)

__all__ = ["environment", "repository", "setup"]  # importing registers their classes

PINNED = {"asv": "0.6.6", "asv_runner": "0.3.2"}


def setup() -> None:
    for name, wanted in PINNED.items():
        if version(name) != wanted:
            raise util.UserError(f"kernelwatch needs {name}=={wanted}, not {version(name)}.")
    for module in (selection, recording, publisher, storage, reporting):
        module.install()
