"""A process's line to the engine, which runs on the host. Each message is a list in JSON."""

from __future__ import annotations

import ctypes
import json
import signal
from multiprocessing.connection import Connection
from typing import Any

_PR_SET_PDEATHSIG = 1

connection: Connection | None = None


def send(line: Connection, *message: object) -> None:
    line.send_bytes(json.dumps(message, allow_nan=False).encode())


def receive(line: Connection) -> list[Any]:
    return list(json.loads(line.recv_bytes()))


def tell(*message: object) -> None:
    assert connection
    send(connection, *message)


def listen() -> list[Any]:
    assert connection
    return receive(connection)


def die_with_parent() -> None:
    """Should the host be killed, no case may go on beside the next run's."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def describe_exit(code: int) -> str:
    return f"killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
