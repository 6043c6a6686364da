"""Commands that only read a history, run in this process so that its results are read once."""

import contextlib
import functools
import gc
import io
from unittest import mock

from asv.commands.compare import Compare
from asv.config import Config

from kernelwatch import asv_plugin
from kernelwatch.analysis import history as histories
from kernelwatch.cli.main import main
from kernelwatch.results import store


@functools.cache
@store.without_collecting()
def stored_in(root):
    """Its runs, its points and its definitions. The committed ones take seconds to read."""
    runs, known = store.read(root / "results"), store.definitions(root / "results")
    stored = histories.points_of(runs, known)
    gc.freeze()  # or every later search for cycles would go through them
    return runs, stored, known


def _printed(root, command, status=0):
    """By a command that runs in this process, on the results as they were first read."""
    _, stored, _ = stored_in(root)

    def all_points(_, machine=None):
        return [point for point in stored if machine in (None, point.machine)]

    with (
        mock.patch.object(histories, "all_points", all_points),
        contextlib.chdir(root),
        contextlib.redirect_stdout(io.StringIO()) as output,
    ):
        assert (command() or 0) == status
    return output.getvalue()


def kernelwatch(root, *words, status=0):
    return _printed(root, lambda: main(words), status)


def asv_compare(root, *ends, **options):
    asv_plugin.setup()
    conf = Config.load(str(root / "asv.conf.json"))
    return _printed(root, lambda: Compare.run(conf, *ends, **options))
