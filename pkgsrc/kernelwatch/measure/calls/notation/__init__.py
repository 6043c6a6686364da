"""A recorded call as one line, such as `F.linear(f32[512, 64], f32[8, 64]) with backward`.

The line is the call as one would type it, with a dtype and a shape in place of each tensor. It is
a row of a history's table, and the name of its case. docs/calls.md describes it for users.
"""

from kernelwatch.measure.calls.notation.reading import parse_row
from kernelwatch.measure.calls.notation.vocabulary import WITH_BACKWARD, BadRow
from kernelwatch.measure.calls.notation.writing import row_text

__all__ = ["WITH_BACKWARD", "BadRow", "parse_row", "row_text"]
