"""Every call that training makes: the rows of the history's calls.txt."""

from kernelwatch import Suite
from kernelwatch.measure import devices
from kernelwatch.workloads.recorded import case, forms, table

_ROWS = table.rows_of_this_history()
_CALLS = [row for row in _ROWS if not row.is_optimizer_step]
_NAMES = forms.case_names(_CALLS)


class Call(Suite):
    """The `call` itself, in workloads/recorded/programs.py. f32[512, 64] is a random tensor."""

    version = "1"
    param_names = ("device", "call")
    params = (devices.NAMES, _NAMES)
    make_case = case.TableCase
    equivalents = forms.equivalent_names(_CALLS, _NAMES)
    tracks = case.TableCase.metrics
    topic = "{call}"
    has_script = True
    screened = True


class OptimizerStep(Suite):
    """A step of an optimizer after its first, in workloads/recorded/programs.py."""

    version = "1"
    param_names = ("device", "call")
    params = (devices.NAMES, forms.case_names(row for row in _ROWS if row.is_optimizer_step))
    make_case = case.TableCase
    has_optimizer = True
    tracks = case.TableCase.metrics
    topic = "{call}"
    has_script = True
    screened = True


class AwkwardValues(Suite):
    """The `call` with NaN, ties, empty tensors and the like, in workloads/recorded/awkward.py."""

    version = "1"
    param_names = ("device", "call")
    params = (["cpu"], list(dict.fromkeys(forms.Form(row).name for row in _CALLS if row.tensors())))
    make_case = case.AwkwardCase
    forks = True
    tracks = case.AwkwardCase.metrics
    topic = "{call}"
    has_script = True
    screened = True
