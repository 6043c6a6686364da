"""How a command ends."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable

from kernelwatch.errors import UserError
from kernelwatch.measure.record import NoNumber


def exit_status(command: Callable[[], int | None]) -> int:
    try:
        return command() or 0
    except BrokenPipeError:
        sys.stderr.close()  # the reader has what it wanted; Python would complain at exit
        return 0
    except (UserError, NoNumber, OSError) as error:
        print(f"kernelwatch: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except Exception:  # Python would exit with 1, which means a regression
        traceback.print_exc()
        return 2
