"""The one program that the engine starts in a stack. It imports, forks and measures as it is told.

A worker that has imported a library is forked for each case, so the import is paid once.

The engine sends `[command, output file, *arguments]`, and `_COMMANDS` has the function for each.
The worker answers `["done", result]`. While it measures, it also sends each `"reading"`, its
`"origin"` (the versions that it has imported), and the messages of `interleaved.py`.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import signal
import sys
import traceback
from multiprocessing import reduction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Callable

from kernelwatch.measure import hardware, heap, settings
from kernelwatch.measure.record import Measurable, Outcome, metric_names_for
from kernelwatch.measure.serving import constants, host, request

_USUAL_COLLECTIONS = gc.get_threshold()[0]


def main() -> None:
    host.die_with_parent()
    # A scheduler signals all of a job's processes, and only the host is to act on it.
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    gc.set_threshold(settings.RARE_COLLECTIONS)
    host.connection = Connection(int(sys.argv[1]))
    del sys.path[0]  # the working folder
    host.tell("done", os.getpid())
    with contextlib.suppress(EOFError):
        while True:
            command, output, *arguments = host.listen()
            _redirect(output)
            _answer(_COMMANDS[command](*arguments))
    os._exit(0)


def _answer(answer: object) -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # users' code may have put another in its place
            stream.flush()
    host.tell("done", answer)


def _redirect(path: str) -> None:
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(file, stream)
    os.close(file)


def _fork() -> int:
    """Both answer with the child's id, each on its own line."""
    assert host.connection
    line = reduction.recv_handle(host.connection)
    gc.freeze()  # or the child would pay for the collections that were put off
    if child := os.fork():
        os.close(line)
        return child
    os.setpgrp()  # the engine stops and kills it with all that it starts
    host.die_with_parent()
    host.connection.close()
    host.connection = Connection(line)
    return os.getpid()


def _wait(child: int) -> int:
    status = os.waitpid(child, 0)[1]
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _prepare(function: str, arguments: list[Any]) -> dict[str, Any]:
    """Whatever cases share. No process that is forked after CUDA has started can use a GPU."""
    try:
        answer = _resolve(function)(*arguments)
    except (Exception, SystemExit):
        traceback.print_exc()
        return {"failed": True}
    compat = sys.modules.get("kernelwatch.measure.compat")
    return {"answer": answer, "started_cuda": bool(compat and compat.has_started_cuda())}


def _resolve(name: str) -> Callable[..., Any]:
    module, _, function = name.rpartition(":")
    found: Callable[..., Any] = getattr(importlib.import_module(module), function)
    return found


def _measure(function: str, arguments: list[Any], request_json: str) -> dict[str, Any]:
    asked = request.from_json(request_json)
    asked.make_current()
    gc.set_threshold(_USUAL_COLLECTIONS)
    with contextlib.suppress(OSError):  # should the kernel act first, it picks this process
        Path("/proc/self/oom_score_adj").write_text("1000")
    if asked.keeps_heap:
        heap.keep()
    if asked.is_shared:
        gc.collect()  # or the case would freeze what the one before it has left
    else:
        heap.shuffle()
    return _report(lambda: _resolve(function)(*arguments))


def _report(make: Callable[[], Measurable]) -> dict[str, Any]:
    """Each reading is sent as it comes, so that the end of this process does not lose it."""
    from kernelwatch.measure import compat, provenance

    constants.read_every_page()
    resident, heap_end = hardware.proc_bytes("/proc/self/status", "VmRSS"), heap.end()
    end = None  # or the outcome and the reason of the metrics that are still missing
    host.tell("origin", provenance.collect(with_blas=False))
    try:
        case = make()
        missing = set(filter(request.wanted, metric_names_for(case)))
        for metric, reading in case.measure():
            host.tell("reading", metric, vars(reading))
            missing.discard(metric)
            if not missing:
                break
    except Exception as error:
        failure = compat.explain(error)
        end = [failure.outcome, failure.reason]
        if failure.outcome is Outcome.CRASHED:
            traceback.print_exc()
    host.tell("origin", provenance.collect(in_any_case=request.wanted(request.PLAIN)))
    # A shared process may have had its peak in an earlier case.
    highest = "VmRSS" if request.current().is_shared else "VmHWM"
    grown = max(hardware.proc_bytes("/proc/self/status", highest) - resident, 0)
    # What a case allocates and never touches takes no memory.
    return {"end": end, "bytes": grown, "heap_bytes": min(heap.end() - heap_end, grown)}


_COMMANDS: dict[str, Callable[..., object]] = {
    "fork": _fork,
    "wait": _wait,
    "prepare": _prepare,
    "measure": _measure,
}

if __name__ == "__main__":
    main()
