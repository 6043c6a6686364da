"""The base of the classes in `benchmarks/`: from a case's readings to asv's `track_` values."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from abc import ABC, abstractmethod
from typing import Any, Callable, ClassVar, Mapping, Sequence

from kernelwatch.measure import metrics, record
from kernelwatch.measure.record import Measurable

# Each call would parse the whole file again.
_class_source: Callable[[type], str] = functools.lru_cache(maxsize=1)(inspect.getsource)


class Suite:
    """Subclasses give a grid, a version, the case for a point of the grid, and the metrics."""

    params: ClassVar[Sequence[Sequence[Any]]]
    param_names: ClassVar[Sequence[str]]
    version: ClassVar[str]
    make_case: ClassVar[Callable[..., Measurable]]
    # The names of metrics that `metrics.py` declares, each of which gets its `track_` method. Any
    # other metric is written as `track_NAME = metric(NAME, UNIT)`.
    tracks: ClassVar[Sequence[str]] = ()
    # By a parameter's value, the modules of the libraries that its cases use, with spaces between.
    # They are forked with those loaded, and are measured on those libraries' axes.
    libraries: ClassVar[Mapping[str, str]] = {}
    has_optimizer: ClassVar[bool] = False  # then its cases are forked with torch's compiler loaded
    # Cases that differ only in these parameters are timed in turns with each other. So are those of
    # suites with the same `family`.
    rivals: ClassVar[Sequence[str]] = ()
    family: ClassVar[str] = ""
    equivalents: ClassVar[Sequence[Sequence[str]]] = ()  # a parameter's values that are rivals
    compiles: ClassVar[bool] = False  # then only a side's first process has a true first call
    forks: ClassVar[bool] = False  # then a case needs a process that has not used the GPU
    # For hundreds of small cases that leave no state behind. `asv run` measures them in shared
    # processes, and gives fresh ones only to those that moved: see `engine/screening.py`.
    screened: ClassVar[bool] = False
    timeout = 86400  # the engine enforces the real limit, and records why
    # By a parameter's value, the call that it stands for. asv's explorer shows it under the source.
    legend: ClassVar[Mapping[str, str]] = {}

    # Reports read the rest from the source of the built-in suites, so these must be literals.
    topic: ClassVar[str] = ""  # what a case is called, with {parameters} in it
    topic_by_value: ClassVar[Mapping[str, str]] = {}  # for the values that need another
    library: ClassVar[str] = "torch"  # the module that its numbers are put down to
    library_by_value: ClassVar[Mapping[str, str]] = {}  # a backend or a call declares its own
    has_script: ClassVar[bool] = False  # `kernelwatch reproduce` can write its cases

    def __init_subclass__(cls) -> None:
        for name in vars(cls).get("tracks", ()):
            declared = metrics.metric_named(name)
            if not declared.unit:
                raise TypeError(
                    f"{cls.__name__} tracks {name!r}, which is not a built-in metric."
                    f' Write track_{name} = metric("{name}", UNIT) instead.'
                )
            setattr(cls, declared.method_name, metric(declared.name, declared.unit))
        methods = [name for name in dir(cls) if name.startswith("track_") and getattr(cls, name)]
        if cls.screened and any(metrics.metric_of(name).is_first_call for name in methods):
            raise TypeError(f"{cls.__name__} is screened, so no call of it is a process's first")
        if not hasattr(cls, "params"):
            return
        if not hasattr(cls, "version"):
            raise TypeError(f"{cls.__name__} needs a version, or a comment would end its series")
        cases = list(itertools.starmap(cls.make_case, itertools.product(*cls.params)))
        for name in methods:
            setattr(cls, name, _for_suite(getattr(cls, name), cls, cases))

    def setup(self, *params: Any) -> None:
        self.case = type(self).make_case(*params)

    # asv's explorer would show this under every benchmark's own source.
    setup.__dict__["pretty_source"], setup.__qualname__ = "", "setup"


def metric(name: str, unit: str) -> Callable[..., object]:
    """A `track_` method that reports one of the case's metrics.

    The engine measures all of a case's metrics at once. Only `asv profile` calls the method itself.
    """

    def track(suite: Suite, *_: object) -> object:
        return next(found for metric, found in suite.case.measure() if metric == name).for_asv()

    track.__dict__.update(metric=name, unit=unit)
    return track


class StandardSuite(Suite, ABC):
    """Time, memory and error under their usual names. Being abstract, it is no benchmark to asv."""

    @staticmethod
    @abstractmethod
    def make_case(*params: Any) -> Measurable:
        """The case at one point of the grid."""

    tracks: ClassVar[Sequence[str]] = metrics.names(*metrics.STANDARD)


def _for_suite(
    method: Callable[..., object], suite: type[Suite], cases: Sequence[Measurable]
) -> Callable[..., object] | None:
    """A copy of an inherited method, with what the host selects by. None if no case has its metric.

    asv copies a method's attributes into benchmarks.json. `presets` has, for each point of the
    grid, the initial of its smallest preset or "-" for none.
    """
    name = getattr(method, "metric", "")
    if metrics.metric_named(name).needs_gpu:
        has_metric = [name in record.metric_names_for(case) for case in cases]
    else:
        has_metric = [True] * len(cases)
    if not any(has_metric):
        return None

    @functools.wraps(method)
    def copy(*arguments: object) -> object:
        return method(*arguments)

    presets = ""
    for case, has_it in zip(cases, has_metric):
        presets += case.preset[0] if has_it and case.preset else "-"
    built_in = all(_is_built_in(case) for case in cases)
    values = {str(value) for values in suite.params for value in values}
    copy.__dict__.update(
        presets=presets,
        libraries={key: value for key, value in suite.libraries.items() if key in values},
        built_in=built_in,
        has_optimizer=suite.has_optimizer,
        rivals=list(suite.rivals),
        family=suite.family,
        equivalents=[group for group in suite.equivalents if values.intersection(group)],
        compiles=suite.compiles,
        forks=suite.forks,
        screened=suite.screened,
    )
    if name:  # the explorer is to show the suite, and not `track` above
        copy.__qualname__ = copy.__name__
        with contextlib.suppress(OSError, TypeError):  # a class that was typed at a prompt
            copy.__dict__["pretty_source"] = _class_source(suite) + _legend_as_comments(suite)
    return copy


def _legend_as_comments(suite: type[Suite]) -> str:
    if not suite.legend:
        return ""
    width = max(map(len, suite.legend))
    return "\n" + "".join(f"# {value:{width}}  {call}\n" for value, call in suite.legend.items())


def _is_built_in(case: Measurable) -> bool:
    """Then `libraries` names all that it uses."""
    ours = type(case).__module__.startswith("kernelwatch.")
    return ours and not getattr(case, "runs_users_code", False)
