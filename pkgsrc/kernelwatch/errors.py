"""The error that commands show to the user without a traceback."""

from kernelwatch.redaction import redacted


class UserError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(redacted(message))
