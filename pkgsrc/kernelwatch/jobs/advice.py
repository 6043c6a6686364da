"""Running every backend on a graph, and ranking them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import math
import os
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.analysis import ratios
from kernelwatch.asv_plugin.interleaving import Interleaver
from kernelwatch.environments.runtime import Runtime
from kernelwatch.errors import UserError
from kernelwatch.measure import record
from kernelwatch.measure.record import NO_CUDA, Outcome, Reading
from kernelwatch.results import provenance_diff
from kernelwatch.workloads.advice.job import Job

_CONTENDING = 2.5  # a backend that is further behind the best is not timed again
_RINGS = 3
_ANY_BACKEND = """from kernelwatch import Matrix
from backends.{} import prepare
multiply = prepare(Matrix(rows, cols, values, shape)).multiply  # once
out = multiply(dense)"""


@dataclass(frozen=True)
class Entry:
    backend: str
    outcome: str
    reason: str
    seconds: float | None
    samples: int
    memory: float | None
    error: float | None
    prepare_seconds: float | None
    share: float | None  # of the measured bandwidth, by the fewest bytes that must move
    usage: str


@dataclass(frozen=True)
class Advice:
    winner: str | None
    bandwidth: float | None
    provenance: dict[str, str]
    backends: list[Entry]  # the fastest first


def run(runtime: Runtime, job: Job, progress: Callable[[str], None]) -> Advice:
    command = [
        str(runtime.python),
        "-m",
        "kernelwatch.workloads.advice",
        json.dumps(dataclasses.asdict(job)),
    ]
    found: dict[str, dict[str, Reading]] = {}
    with (
        tempfile.TemporaryDirectory() as empty,  # so that the user's folders shadow no module
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            command,
            cwd=empty,
            env={**os.environ, **runtime.env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as worker,
    ):
        try:
            for line in worker.stdout or ():
                name, count, readings = json.loads(line)
                found[name] = {metric: Reading.from_dict(data) for metric, data in readings.items()}
                if found[""]["bandwidth"].reason == NO_CUDA:
                    raise UserError(f"The torch of {runtime.python} sees no CUDA device.")
                progress(f"{len(found) - 1} of {count} backends done{name and ': ' + name}")
                if len(found) > count:
                    _time_in_turns(worker, Path(empty), found, progress)
                    break
            else:
                worker.wait()
                log.seek(0)
                last = (log.read().strip().splitlines() or ["it was killed, perhaps for memory"])[
                    -1
                ]
                raise UserError(f"Measuring in {runtime.python} failed: {last}")
        finally:
            worker.kill()
    bandwidth = found.pop("")["bandwidth"].value
    entries = [_entry(name, readings, bandwidth) for name, readings in found.items()]
    entries.sort(key=lambda entry: entry.seconds or math.inf)
    origins = provenance_diff.in_brief(
        r.provenance for readings in found.values() for r in readings.values()
    )
    return Advice(entries[0].backend if entries[0].seconds else None, bandwidth, origins, entries)


def _time_in_turns(
    worker: subprocess.Popen[str],
    folder: Path,
    found: dict[str, dict[str, Reading]],
    progress: Callable[[str], None],
) -> None:
    """Time the leading backends again, in turns, so that the machine's drift cannot rank them."""
    alone = {name: s for name, r in found.items() if name and (s := r["time"].value)}
    best, *others = sorted(alone, key=alone.__getitem__) or [""]
    names = [best, *(name for name in others if alone[name] < _CONTENDING * alone[best])]
    if len(names) < 2:
        return
    progress(f"timing {', '.join(names)} in turns")

    def measure(name: str) -> Reading:
        request, answer = folder / name, folder / f"{name}.answer"
        request.write_text(json.dumps(["time"]))
        os.mkfifo(answer)
        assert worker.stdin
        os.write(worker.stdin.fileno(), json.dumps([name, str(request)]).encode() + b"\n")
        said = record.from_output(answer.read_text())[0]
        answer.unlink()
        return said.get("time", Reading())

    def abort() -> None:
        worker.kill()
        for answer in folder.glob("*.answer"):  # its reader may be waiting for a writer
            with contextlib.suppress(OSError):
                os.close(os.open(answer, os.O_WRONLY | os.O_NONBLOCK))

    interleaver, rings = Interleaver(), []
    for shift in range(_RINGS):
        order = names[shift % len(names) :] + names[: shift % len(names)]
        calls = [functools.partial(measure, name) for name in order]
        readings = interleaver.run(calls, [folder / f"{name}.socket" for name in order], abort)
        if not all(reading.value for reading in readings):
            return  # together they do not fit, so the times that each took alone stand
        rings.append(dict(zip(order, readings, strict=True)))
    reference = ratios.quiet_time([ring[best].value or 0 for ring in rings])
    for name in names:
        rounds = [(tuple(ring[best].samples), tuple(ring[name].samples)) for ring in rings]
        ratio = math.exp(ratios.of_rounds(rounds).log)
        samples = [sample for ring in rings for sample in ring[name].samples]
        found[name]["time"] = dataclasses.replace(
            found[name]["time"], value=ratio * reference, samples=samples
        )


def _entry(name: str, readings: dict[str, Reading], bandwidth: float | None) -> Entry:
    time, once = readings["time"], readings["one_time"]
    samples = len(time.samples)
    if time.outcome is Outcome.TIMED_OUT and once.value:
        time, samples = once, 1
    moved = once.details.get("bytes")
    return Entry(
        backend=name,
        outcome=time.outcome.value,
        reason=time.reason,
        seconds=time.value,
        samples=samples,
        memory=readings["memory"].value,
        error=readings["error"].value,
        prepare_seconds=readings["prepare_time"].value,
        share=moved / time.value / bandwidth if moved and time.value and bandwidth else None,
        usage=(readings["prepare_time"].details.get("usage") or _ANY_BACKEND.format(name)).strip(),
    )
