"""The plugin that `asv.conf.json` loads. All use of asv's internals lives in this package.

asv keeps its command line, its discovery of benchmarks and its explorer. The plugin replaces how a
point is named (`repository.py`), installed (`environment.py`), measured (`running.py`), stored
(`storage.py`), compared (`comparing.py`) and published (`publisher.py`). Start at `patches.py`,
which lists every change to asv with its reason.
"""

import logging
from importlib.metadata import version

from asv import util

from kernelwatch.asv_plugin import environment, patches, repository
from kernelwatch.redaction import redacted
from kernelwatch.system import pipes

__all__ = ["environment", "repository", "setup"]  # importing registers their classes

PINNED = {"asv": "0.6.6", "asv_runner": "0.3.2"}


def setup() -> None:
    for name, wanted in PINNED.items():
        if version(name) != wanted:
            raise util.UserError(f"kernelwatch needs {name}=={wanted}, not {version(name)}.")
    pipes.outlast_readers()
    logging.getLogger().addFilter(_redact)
    patches.apply()


def _redact(entry: logging.LogRecord) -> bool:
    """asv logs what benchmarks and their imports have printed."""
    entry.msg, entry.args = redacted(entry.getMessage()), None
    return True
