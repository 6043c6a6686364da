"""Measure a case in a child process, so that nothing it does can end the run."""

from __future__ import annotations

import contextlib
import dataclasses
import multiprocessing
import os
import signal
import time
import traceback
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Iterator

from kernelwatch.measure import compat, hardware, interleaved, provenance, settings
from kernelwatch.measure.record import Case, NoNumber, Outcome, Reading, metrics_of
from kernelwatch.measure.server import die_with_parent as die_with_parent

# Each look takes a core from the case for a moment, so it looks as seldom as is safe.
_POLL_SECONDS = (0.025, 0.5)
_GROWTH_A_THREAD = 5e9  # bytes a second; more than a thread can fault in
_RESERVE = 384 * 2**20  # what the machine keeps for itself, whoever takes the rest


def measure(case: Case) -> dict[str, Reading]:
    """A reading for each of the case's metrics, with a number or with a reason.

    This forks, so the caller must not have used CUDA or torch's thread pool.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_measure_and_send, args=(case, sender))
    child.start()
    sender.close()
    readings: dict[str, Reading] = {}
    origin: dict[str, str] = {}
    try:
        for message in _watch(child, receiver):
            if isinstance(message, NoNumber):
                raise message
            if isinstance(message, tuple):
                readings[message[0]] = message[1]
            elif isinstance(message, dict):
                origin = message
        raise NoNumber(Outcome.CRASHED, "the case ended without this metric")
    except NoNumber as end:
        missing = Reading(outcome=end.outcome, reason=end.reason)
    finally:
        _kill(child)
        receiver.close()
    return {
        metric: _from(origin, readings.get(metric, missing))
        for metric in filter(settings.wanted, metrics_of(case))
    }


def _from(origin: dict[str, str], reading: Reading) -> Reading:
    """A reading that another process took, as a rank does, brings more of its own."""
    return dataclasses.replace(reading, provenance={**origin, **reading.provenance})


def _measure_and_send(case: Case, sender: Connection) -> None:
    os.setpgrp()
    die_with_parent()
    with contextlib.suppress(OSError):  # should the kernel act first, it picks this process
        Path("/proc/self/oom_score_adj").write_text("1000")
    compat.silence_notices()
    end = None
    missing = set(filter(settings.wanted, metrics_of(case)))
    sender.send(provenance.collect(with_blas=False))
    try:
        interleaved.join()
        for item in case.measure():
            sender.send(provenance.collect())
            sender.send(item)
            missing.discard(item[0])
            if not missing:
                break
    except Exception as error:
        end = compat.explain(error)
        if end.outcome is Outcome.CRASHED:
            traceback.print_exc()
        sender.send(provenance.collect())
    sender.send(end)


def _watch(child: BaseProcess, receiver: Connection) -> Iterator[object]:
    """The child's messages up to its closing None, while it keeps within its limits."""
    seconds, memory = settings.time_limit(), settings.memory_limit()
    spent, looked = 0.0, time.monotonic()
    pause, growth = _POLL_SECONDS[0], _GROWTH_A_THREAD * len(os.sched_getaffinity(0))
    while True:
        if receiver.poll(pause):
            try:
                message = receiver.recv()
            except EOFError:
                raise _death(child) from None
            if message is None:
                return
            yield message
        elif not child.is_alive() and not receiver.poll():
            raise _death(child)
        own_room = memory - hardware.proc_bytes(f"/proc/{child.pid}/status", "VmRSS")
        room = hardware.proc_bytes("/proc/meminfo", "MemAvailable") - _RESERVE
        pause = min(max(min(own_room, room) / growth, _POLL_SECONDS[0]), _POLL_SECONDS[1])
        if own_room < 0:
            raise NoNumber(Outcome.OUT_OF_MEMORY, f"passed the limit of {memory / 1e9:.1f} GB")
        if room < 0:
            raise NoNumber(Outcome.OUT_OF_MEMORY, "the machine was about to run out of memory")
        before, looked = looked, time.monotonic()
        if not (
            settings.requested() and _is_stopped(child)
        ):  # as it is while another process has its turn
            spent += looked - before
        if spent > seconds:
            raise NoNumber(Outcome.TIMED_OUT, f"passed the limit of {seconds:g} s")


def _is_stopped(child: BaseProcess) -> bool:
    try:
        return Path(f"/proc/{child.pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"T")
    except OSError:
        return False


def _death(child: BaseProcess) -> NoNumber:
    child.join(5)
    code = child.exitcode or 0
    if code == -signal.SIGKILL:
        return NoNumber(Outcome.OUT_OF_MEMORY, "killed by SIGKILL, as the kernel does for memory")
    return NoNumber(Outcome.CRASHED, describe_exit(code))


def describe_exit(code: int) -> str:
    return f"killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"


def _kill(child: BaseProcess) -> None:
    assert child.pid is not None
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    child.kill()
    child.join()
