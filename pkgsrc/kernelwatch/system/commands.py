"""Runs tools such as git, pip and uv, and prints kernelwatch's own remarks on standard error."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.redaction import redacted

Command = Sequence[str | Path]


class Failed(UserError):
    """A command ran and failed. The message has the end of what it said, and `output` all."""

    def __init__(self, purpose: str, done: subprocess.CompletedProcess[str]) -> None:
        lines = done.stdout.splitlines()[-10:] + done.stderr.splitlines()[-20:]
        super().__init__(f"Could not {purpose}:\n" + "\n".join(lines))
        self.status, self.output = done.returncode, redacted(done.stdout + done.stderr)


def announce(message: str) -> None:
    print(f"kernelwatch: {redacted(message)}", file=sys.stderr, flush=True)


def run(
    command: Command,
    purpose: str,
    *,
    env: Mapping[str, str | None] | None = None,
    cwd: Path | None = None,
    log: bool = False,
) -> str:
    """Return the command's standard output, or raise with the end of all that it said.

    With `log`, its standard error is returned too. None in `env` takes a variable away.
    """
    variables = {**os.environ, **(env or {})}
    try:
        done = subprocess.run(
            command,
            env={name: value for name, value in variables.items() if value is not None},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise UserError(f"Could not {purpose}: {error}") from None
    if done.returncode:
        raise Failed(purpose, done)
    return done.stdout + done.stderr if log else done.stdout


def git_in_bytes(
    repository: Path, *arguments: str, index: Path | None = None, given: bytes = b""
) -> bytes:
    """For files' names, which need not be text. `given` is git's standard input."""
    env = {**os.environ, "GIT_INDEX_FILE": str(index)} if index else None
    done = subprocess.run(
        ["git", *arguments], cwd=repository, env=env, input=given, capture_output=True
    )
    if done.returncode:
        raise UserError(f"Could not run git {arguments[0]}: {done.stderr.decode(errors='replace')}")
    return done.stdout


def pip(python: Path, *arguments: str | Path) -> list[str | Path]:
    """The interpreter's own pip, so the user's index settings apply.

    `-E` keeps pip from taking packages on PYTHONPATH for installed ones.
    """
    return [python, "-E", "-m", "pip", "--no-input", "--disable-pip-version-check", *arguments]


@contextlib.contextmanager
def interrupted_by(*signals: signal.Signals) -> Iterator[None]:
    """They act as Ctrl-C, but once: a scheduler sends more while the results are being saved."""

    def interrupt(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    before = {number: signal.signal(number, interrupt) for number in signals}
    try:
        yield
    finally:
        for number, handler in before.items():
            if signal.getsignal(number) is interrupt:
                signal.signal(number, handler)
