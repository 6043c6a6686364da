"""Python imports this at its start, as a check puts this folder first on PYTHONPATH."""

import os
import sys

import _kernelwatch_moves  # type: ignore[import-not-found]

if "KERNELWATCH_WATCHER" in os.environ:
    import _kernelwatch_startup  # noqa: F401

# The environment may have a module of this name too, which must still run.
_folder = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != _folder]
_ours = sys.modules.pop(__name__)
try:
    import sitecustomize  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, _ours)
# Again, in case that module has set them.
_kernelwatch_moves.set_variables()
if "torch" in sys.modules:
    _kernelwatch_moves.set_switches(sys.modules["torch"])
