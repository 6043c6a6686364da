"""`kernelwatch migrate`: bring a history that an earlier release made up to date."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from kernelwatch.cli import project
from kernelwatch.project import asv_conf
from kernelwatch.results import store
from kernelwatch.system import files

_PLUGIN = b".kernelwatch.asv_plugin"
_EARLIER_PLUGIN = b".kernelwatch.timeline.asv_plugin"


def register(add: Callable[..., ArgumentParser]) -> None:
    add("migrate", help="update a history that an earlier release made").set_defaults(run=_run)


def _run(options: Namespace) -> None:
    root = project.root()
    path = root / asv_conf.FILE_NAME
    content = path.read_bytes()
    if _EARLIER_PLUGIN in content:
        files.write_atomically(path, content.replace(_EARLIER_PLUGIN, _PLUGIN))
        print(f"{asv_conf.FILE_NAME} now names the plugin {_PLUGIN.decode()}. Commit it.")
    store.mend(project.results_dir(root))
    print("This history is up to date. Its results are read as they are.")
