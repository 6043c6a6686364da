"""A user's own operator, block or network, as a suite."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Callable, ClassVar, Iterator, Sequence

from kernelwatch.measure.record import DEVICES, DTYPES, STANDARD_METRICS, Reading
from kernelwatch.measure.suite import StandardSuite

MODES = ("inference", "training")


class Operator(StandardSuite):
    """Subclasses give a `version` and `build`. docs/extending.md has an example."""

    sizes: ClassVar[Sequence[Any]] = (1,)
    dtypes: ClassVar[Sequence[str]] = ("float32",)
    modes: ClassVar[Sequence[str]] = MODES
    preset: ClassVar[str] = "quick"
    limit: ClassVar[float | None] = None  # the relative error past which a result is wrong

    param_names = ("device", "size", "dtype", "mode")

    def __init_subclass__(cls) -> None:
        for chosen, known in ((cls.dtypes, DTYPES), (cls.modes, MODES)):
            if not set(chosen) <= set(known):
                raise TypeError(f"{cls.__name__} has {chosen!r} where some of {known} belong")
        cls.params = (DEVICES, list(cls.sizes), list(cls.dtypes), list(cls.modes))
        super().__init_subclass__()

    @classmethod
    def make_case(cls, *params: Any) -> _OperatorCase:
        device, size, dtype, mode = params
        return _OperatorCase(device, size, dtype, mode, cls)

    @abstractmethod
    def build(self, size: Any) -> tuple[Any, ...]:
        """A module or a function, and then its arguments, on the CPU. torch is seeded."""

    def reference(self, operator: Callable[..., Any], *arguments: Any) -> Any:
        """The right answer. Its operator and arguments are copies in float64, on the CPU."""
        return operator(*arguments)


@dataclass(frozen=True)
class _OperatorCase:
    device: str
    size: Any
    dtype: str
    mode: str
    suite: type[Operator]

    @property
    def preset(self) -> str:
        return self.suite.preset

    metrics = (*STANDARD_METRICS, "device_time")
    runs_users_code = True

    def measure(self) -> Iterator[tuple[str, Reading]]:
        from kernelwatch.workloads.operator_steps import OperatorStepCase  # it imports torch

        return OperatorStepCase(self.device, self.size, self.dtype, self.mode, self.suite).measure()
