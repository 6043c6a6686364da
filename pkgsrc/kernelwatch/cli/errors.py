"""Turns a command's exceptions into a message and an exit status, with secrets taken out."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable

from kernelwatch.errors import UserError
from kernelwatch.measure.record import NoNumber
from kernelwatch.redaction import redacted
from kernelwatch.system import commands, pipes


def exit_status(command: Callable[[], int | None]) -> int:
    pipes.outlast_readers()
    try:
        return command() or 0
    except (UserError, NoNumber, OSError) as error:
        commands.announce(str(error))
        return 2
    except KeyboardInterrupt:
        return 130
    except Exception:  # Python would exit with 1, which means a regression
        sys.stderr.write(redacted(traceback.format_exc()))
        return 2
