"""The wrappers around torch through which the watcher sees steps, losses and validations."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, Iterator, TypeVar

import torch

from kernelwatch.measure.calls.describing import has_values
from kernelwatch.watcher import captured_steps, turns
from kernelwatch.watcher.calls.interception import has_compiled, is_capturing
from kernelwatch.watcher.compiling import is_compiling
from kernelwatch.watcher.messages import AfterImport, StepKind

_FIRST_CALLS = 4

_UNTRACED_METHODS: list[str] = []
_Method = TypeVar("_Method", bound=Callable[..., Any])

installed: Hooks | None = None


def _untraced(method: _Method) -> _Method:
    _UNTRACED_METHODS.append(method.__name__)
    return method


def install(
    folder: str, copy_root: str, after_import: AfterImport, on_first_call: Callable[[Any], None]
) -> None:
    global installed
    installed = Hooks(turns.Watcher(folder, copy_root), on_first_call)
    after_import("torch._dynamo", installed.hide_from_compiler)
    after_import(captured_steps.MODULE, installed.make_way_for_capture)
    installed.watcher.watch_calls(after_import)


class Hooks:
    def __init__(
        self, watcher: turns.Watcher, on_first_call: Callable[[Any], None] = lambda model: None
    ) -> None:
        self.watcher = watcher
        self._on_first_call = on_first_call  # of a model, by when its libraries are set up
        self._stock_call = torch.nn.Module.__call__
        self._watched_call = self._wrapped_module_call()
        self._calls = 0  # of outermost modules
        self._in_module = False
        self._in_backward = False
        self._stepping: list[int] = []  # the ids of optimizers, of which one may wrap another
        self._stepped: list[int] = []  # the optimizer that counts, and those that stepped after it
        self._captured_a_step = False
        self._captured_loss: torch.Tensor | None = None  # which each replay of that step fills
        self._is_rehearsing = False
        self._steps_put_off: int | None = None  # during a call of a captured step
        torch.nn.Module.__call__ = self._watched_call  # type: ignore[method-assign]
        self._watch_backward("backward", first_argument="tensors")
        self._watch_backward("grad", first_argument="outputs")
        self._watch_optimizers()
        self._watch_validations()
        if hasattr(torch.cuda, "CUDAGraph"):
            self._watch_cuda_graphs()

    def hide_from_compiler(self, dynamo: Any) -> None:
        """`torch.compile` must not trace the watcher. Importing it for that would take seconds,
        so this is called once something else has.
        """
        for name in _UNTRACED_METHODS:
            setattr(self, name, dynamo.disable(getattr(self, name)))

    def make_way_for_capture(self, steps: Any) -> None:
        for name in _UNTRACED_METHODS:
            setattr(self, name, captured_steps.unobserved(getattr(self, name)))
        captured_steps.follow(steps, self._putting_off_steps, self._rehearsing)

    @contextlib.contextmanager
    def _putting_off_steps(self) -> Iterator[None]:
        """A step ends with its call, so the recording after the second is part of the start-up."""
        self._steps_put_off = 0
        try:
            yield
        finally:
            steps, self._steps_put_off = self._steps_put_off, None
        if steps:
            self.watcher.step(StepKind.OPTIMIZER, steps)

    @contextlib.contextmanager
    def _rehearsing(self) -> Iterator[None]:
        self._is_rehearsing = True
        try:
            yield
        finally:
            self._is_rehearsing = False

    def _count_optimizers_step(self) -> None:
        if self._is_rehearsing:
            return
        if self._steps_put_off is None:
            self.watcher.step(StepKind.OPTIMIZER)
        else:
            self._steps_put_off += 1

    def stop_watching_modules(self) -> None:
        if torch.nn.Module.__call__ is self._watched_call:
            torch.nn.Module.__call__ = self._stock_call  # type: ignore[method-assign]

    def _wrapped_module_call(self) -> Callable[..., Any]:
        stock = self._stock_call

        @functools.wraps(stock)
        def call(module: Any, /, *arguments: Any, **options: Any) -> Any:
            if is_compiling() or self._in_module or not self._before_module(module):
                return stock(module, *arguments, **options)
            try:
                output = stock(module, *arguments, **options)
            finally:
                self._after_any_module()
            self._after_module(module, output)
            return output

        return call

    @_untraced
    def _before_module(self, module: Any) -> bool:
        """Return whether it is an outermost model, and not a loss function or a transform."""
        is_ours = torch.nn.Module.__call__ is self._watched_call  # torch.fx puts its own there
        if not is_ours or self._in_backward or next(module.parameters(), None) is None:
            return False
        self._in_module = True
        self._calls += 1
        if self._calls == 1:
            self._on_first_call(module)
        # `torch.compile` must find the stock call. Each change of the class takes 40 µs, so this
        # ends after the first calls unless they have compiled something.
        if self._calls <= _FIRST_CALLS or has_compiled():
            torch.nn.Module.__call__ = self._stock_call  # type: ignore[method-assign]
        return True

    @_untraced
    def _after_any_module(self) -> None:
        self._in_module = False
        if torch.nn.Module.__call__ is self._stock_call:
            torch.nn.Module.__call__ = self._watched_call  # type: ignore[method-assign]

    @_untraced
    def _after_module(self, module: Any, output: Any) -> None:
        if not is_capturing() and not self._is_rehearsing:
            self.watcher.recorder.note_output(module, output)
            self.watcher.step(StepKind.MODULE)

    def _watch_backward(self, name: str, first_argument: str) -> None:
        stock = getattr(torch.autograd, name)

        @functools.wraps(stock)
        def differentiate(*arguments: Any, **options: Any) -> Any:
            losses = arguments[0] if arguments else options.get(first_argument)
            if is_compiling() or not self._before_backward(losses):
                return stock(*arguments, **options)
            try:
                returned = stock(*arguments, **options)
            finally:
                self._in_backward = False
            self._after_backward(returned)
            return returned

        setattr(torch.autograd, name, differentiate)

    @_untraced
    def _before_backward(self, losses: Any) -> bool:
        """Return whether it is training's own, and no part of a model or of another pass."""
        loss = losses[0] if isinstance(losses, (list, tuple)) and losses else losses
        if self._in_backward or self._in_module or not has_values(loss):
            return False
        if is_capturing():
            self._captured_loss = loss.detach()
            return False
        if self._is_rehearsing:
            return False
        self._in_backward = True
        self.stop_watching_modules()
        self.watcher.recorder.note_loss(loss)
        return True

    @_untraced
    def _after_backward(self, returned_gradients: Any) -> None:
        self.watcher.recorder.note_gradients(returned_gradients)
        self.watcher.step(StepKind.BACKWARD)

    def _watch_optimizers(self) -> None:
        initialise = torch.optim.Optimizer.__init__
        watched: set[type] = set()

        @functools.wraps(initialise)
        def initialise_and_watch(optimizer: Any, /, *arguments: Any, **options: Any) -> None:
            initialise(optimizer, *arguments, **options)
            kind = type(optimizer)
            if kind not in watched:
                watched.add(kind)
                kind.step = self._wrapped_step(kind.step)

        torch.optim.Optimizer.__init__ = initialise_and_watch  # type: ignore[method-assign, assignment]

    def _wrapped_step(self, stock: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(stock)
        def step(optimizer: Any, /, *arguments: Any, **options: Any) -> Any:
            self._before_step(optimizer)
            try:
                result = stock(optimizer, *arguments, **options)
            finally:
                self._after_any_step()
            self._after_step(optimizer)
            return result

        return step

    @_untraced
    def _before_step(self, optimizer: Any) -> None:
        self._stepping.append(id(optimizer))

    @_untraced
    def _after_any_step(self) -> None:
        self._stepping.pop()

    @_untraced
    def _after_step(self, optimizer: Any) -> None:
        """Of several optimizers one counts, until another has stepped twice without it."""
        if self._stepping:
            return
        if self._stepped and id(optimizer) not in self._stepped:
            self._stepped.append(id(optimizer))
            return
        self._stepped = [id(optimizer)]
        if is_capturing():
            self._captured_a_step = True
        else:
            self._count_optimizers_step()

    def _watch_validations(self) -> None:
        stock = torch.nn.Module.train

        @functools.wraps(stock)
        def train(module: Any, mode: bool = True) -> Any:
            if not mode and module.training and not is_compiling():
                self.watcher.note_validation()
            return stock(module, mode)

        torch.nn.Module.train = train  # type: ignore[method-assign, assignment]

    def _watch_cuda_graphs(self) -> None:
        """A graph that holds an optimizer's step takes one whenever it is replayed."""
        graphs: Any = torch.cuda.CUDAGraph
        stock_end, stock_replay = graphs.capture_end, graphs.replay

        def capture_end(graph: Any) -> None:
            stock_end(graph)
            graph.kernelwatch_is_a_step, self._captured_a_step = self._captured_a_step, False
            graph.kernelwatch_loss, self._captured_loss = self._captured_loss, None

        def replay(graph: Any) -> None:
            stock_replay(graph)
            if getattr(graph, "kernelwatch_is_a_step", False) and not self._is_rehearsing:
                if graph.kernelwatch_loss is not None:
                    self.watcher.recorder.note_loss(graph.kernelwatch_loss)
                self._count_optimizers_step()

        graphs.capture_end, graphs.replay = capture_end, replay
