"""What a worker says to the engine, as typed records.

On the line each message is a list in JSON, which `measure/serving/worker.py` and
`measure/interleaved.py` write. This is the only part of the engine that knows their layout.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from kernelwatch.measure.record import NoNumber, Outcome, Reading


@dataclass(frozen=True)
class ProvenanceMessage:
    """The versions that the process has imported. It comes before the case, and again after it."""

    provenance: dict[str, str]


@dataclass(frozen=True)
class ReadingMessage:
    metric_name: str
    reading: Reading


@dataclass(frozen=True)
class TurnMessage:
    """The process waits for its next turn."""

    word: str  # START, SAMPLE or DELAYED of `measure/interleaved.py`
    turns_needed: int | None  # comes with START; 0 if any number will do


@dataclass(frozen=True)
class DoneMessage:
    """The last message for each command."""

    answer: Any  # a process id, an exit status, or what one of the classes below reads


WorkerMessage = ProvenanceMessage | ReadingMessage | TurnMessage | DoneMessage


def parsed(raw: list[Any]) -> WorkerMessage:
    match raw:
        case ["origin", provenance]:
            return ProvenanceMessage(provenance)
        case ["reading", metric_name, reading]:
            return ReadingMessage(metric_name, Reading.from_dict(reading))
        case ["done", answer]:
            return DoneMessage(answer)
        case [word, turns_needed]:
            return TurnMessage(word, turns_needed)
        case [word]:
            return TurnMessage(word, None)
    raise ValueError(f"A worker sent a message of an unknown form: {raw!r}")


@dataclass(frozen=True)
class PrepareAnswer:
    """The answer to the command `prepare`."""

    failed: bool  # the function raised an error, which is in the process's output
    returned: Any = None
    started_cuda: bool = False  # then no fork of this process can use a GPU

    @classmethod
    def from_json(cls, answer: dict[str, Any]) -> PrepareAnswer:
        if "failed" in answer:
            return cls(failed=True)
        return cls(failed=False, returned=answer["answer"], started_cuda=answer["started_cuda"])


@dataclass(frozen=True)
class MeasureAnswer:
    """The answer to the command `measure`."""

    failure: NoNumber | None  # why the metrics that have not come will not
    bytes: int  # by which the process grew
    heap_bytes: int  # the part of those in its heap

    @classmethod
    def from_json(cls, answer: dict[str, Any]) -> MeasureAnswer:
        failure = None
        if answer["end"]:
            outcome, reason = answer["end"]
            failure = NoNumber(Outcome(outcome), reason)
        return cls(failure, answer["bytes"], answer["heap_bytes"])
