"""A user's own operator, block or network, as a suite."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Callable, ClassVar, Iterator, Sequence

from kernelwatch.measure import metrics, settings
from kernelwatch.measure.record import DEVICES, DTYPES, Reading
from kernelwatch.measure.suite import StandardSuite
from kernelwatch.workloads.own_graphs import Graph

MODES = ("inference", "training")


class Operator(StandardSuite):
    """Subclasses give a `version` and `build`. docs/extending.md has an example."""

    sizes: ClassVar[Sequence[Any]] = (1,)
    dtypes: ClassVar[Sequence[str]] = ("float32",)
    modes: ClassVar[Sequence[str]] = MODES
    preset: ClassVar[str] = "quick"
    implementations: ClassVar[Sequence[str]] = ()  # each is passed to `build`, after the size
    limit: ClassVar[float | None] = None  # the relative error past which a result is wrong

    param_names: ClassVar[Sequence[str]] = ("device", "size", "dtype", "mode")

    def __init_subclass__(cls) -> None:
        for attribute, known in (("dtypes", DTYPES), ("modes", MODES)):
            chosen = getattr(cls, attribute)
            if not set(chosen) <= set(known):
                raise TypeError(f"{cls.__name__}.{attribute} is {chosen!r}; choose from {known}")
        if isinstance(cls.implementations, str):
            raise TypeError(f"{cls.__name__}.implementations must be a list of names")
        grid = {"device": DEVICES, "size": cls.sizes, "dtype": cls.dtypes, "mode": cls.modes}
        if cls.implementations:
            grid["implementation"] = cls.implementations
        cls.param_names, cls.params = list(grid), [list(values) for values in grid.values()]
        cls.rivals = ("dtype", "implementation")
        cls.has_optimizer = cls.optimizer is not Operator.optimizer
        super().__init_subclass__()

    @classmethod
    def make_case(cls, *params: Any) -> _OperatorCase:
        device, size, dtype, mode, *implementation = params
        return _OperatorCase(device, (size, *implementation), dtype, mode, cls)

    @abstractmethod
    def build(self, size: Any) -> tuple[Any, ...]:
        """A module or a function, and then its arguments, on the CPU. torch is seeded."""

    def reference(self, operator: Callable[..., Any], *arguments: Any) -> Any:
        """The right answer. Its operator and arguments are copies in float64, on the CPU."""
        return operator(*arguments)

    def optimizer(self, parameters: list[Any]) -> Any:
        """With one, the operator returns its loss, and training is a whole step that lowers it."""
        return None


@dataclass(frozen=True)
class _OperatorCase:
    device: str
    arguments: tuple[Any, ...]  # of `build`
    dtype: str
    mode: str
    suite: type[Operator]

    @property
    def preset(self) -> str:
        """The operator's own, or its graph's if that one runs in fewer presets."""
        size = self.arguments[0]
        if not isinstance(size, Graph) or self.suite.preset not in settings.PRESETS:
            return self.suite.preset
        return max(self.suite.preset, size.preset, key=settings.PRESETS.index)

    metrics = metrics.names(*metrics.STANDARD)
    runs_users_code = True

    def measure(self) -> Iterator[tuple[str, Reading]]:
        from kernelwatch.workloads.operator_steps import OperatorStepCase  # it imports torch

        case = OperatorStepCase(self.device, self.arguments, self.dtype, self.mode, self.suite)
        return case.measure()
