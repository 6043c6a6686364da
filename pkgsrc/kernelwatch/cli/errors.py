"""How a command ends."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable

from kernelwatch.errors import UserError
from kernelwatch.measure.record import NoNumber
from kernelwatch.system import pipes


def exit_status(command: Callable[[], int | None]) -> int:
    pipes.outlast_readers()
    try:
        return command() or 0
    except (UserError, NoNumber, OSError) as error:
        print(f"kernelwatch: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except Exception:  # Python would exit with 1, which means a regression
        traceback.print_exc()
        return 2
