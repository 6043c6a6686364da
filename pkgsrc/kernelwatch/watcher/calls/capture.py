"""Recording the one call that a reproducer needs: of a named function, or the one that fails."""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable

from kernelwatch.measure.calls.records import RecordedCall
from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.watcher.calls import interception
from kernelwatch.watcher.calls.every_call import EveryCall
from kernelwatch.watcher.calls.interception import InterceptedCall
from kernelwatch.watcher.calls.recording import CallRecorder
from kernelwatch.watcher.calls.sites import Sites
from kernelwatch.watcher.messages import AfterImport, CallSite, WantedCall

_MOST_LOOKS = 20  # at calls of the function, of which the largest is kept
_HOOKED = "kernelwatch"  # in the metadata of a node of the backward pass


class CallCapture:
    def __init__(self, files: UsersFiles, wanted: WantedCall, after_import: AfterImport) -> None:
        self._sites, self._wanted = Sites(files), wanted
        self._looks, self._error_id = 0, 0
        self.call: RecordedCall | None = None
        self._by_site: dict[CallSite, RecordedCall] = {}
        if isinstance(wanted, EveryCall):
            CallRecorder(self._sites, wanted).listen()
            return
        if wanted.fails_backward:
            interception.listen(self._record_once_its_backward_begins)
            return
        module, _, name = wanted.function.rpartition(".")
        if module:
            after_import(module, functools.partial(self._stand_in_for, name))
        if wanted.fails:
            interception.listen(self._record_if_it_fails)

    def _stand_in_for(self, name: str, module: Any) -> None:
        function = getattr(module, name, None)
        if not callable(function) or isinstance(function, type):
            return
        listener = self._record_if_it_fails if self._wanted.fails else self._record_if_largest
        stand_in = _CapturingStandIn(self._wanted.function, function, listener)
        # The script may have imported it by name already.
        for namespace in (vars(module), vars(sys.modules["__main__"])):
            if namespace.get(name) is function:
                namespace[name] = stand_in

    def _record_if_largest(self, call: InterceptedCall) -> Any:
        site = self._sites.callers_site(call.name)
        if site and site.line == self._wanted.line and self._looks < _MOST_LOOKS:
            self._looks += 1
            recorded = call.recorded(site.line)
            if self.call is None or recorded.elements > self.call.elements:
                self.call = recorded
        return call.run()

    def _record_if_it_fails(self, call: InterceptedCall) -> Any:
        """Of the calls through which one error passes, the innermost."""
        try:
            return call.run()
        except Exception as error:
            site = self._sites.callers_site(call.name)
            if site and site.line == self._wanted.line and id(error) != self._error_id:
                self._error_id, self.call = id(error), call.recorded(site.line)
            raise

    def _record_once_its_backward_begins(self, call: InterceptedCall) -> Any:
        site = self._sites.callers_site(call.name)
        result = call.run()
        node = getattr(result, "grad_fn", None)
        if site and node and _HOOKED not in node.metadata:
            if site not in self._by_site:
                self._by_site[site] = call.recorded(site.line)
            node.metadata[_HOOKED] = True
            node.register_prehook(lambda _: setattr(self, "call", self._by_site[site]))
        return result


class _CapturingStandIn:
    """It keeps the function's attributes, such as the `at` of `np.add`."""

    def __init__(
        self, name: str, function: Callable[..., Any], listener: interception.Listener
    ) -> None:
        self._name, self._function, self._listener = name, function, listener

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._listener(InterceptedCall(self._name, self._function, arguments, options))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)
