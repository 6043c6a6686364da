"""Matrix Market. SciPy reads it, once what SciPy would silently misread is ruled out."""

from __future__ import annotations

import io
import re

import numpy as np
import scipy.io

from kernelwatch.errors import UserError
from kernelwatch.graphfiles import text
from kernelwatch.graphfiles.graph import FileGraph, from_scipy, require_size

_BANNER = re.compile(rb"\s*%+\s*MatrixMarket\b(.*)\n", re.IGNORECASE)
_COMMENTS_AND_SIZE = re.compile(rb"(?:[ \t]*(?:%.*)?\n)*+(.*)\n?")
_SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")
_FORTRAN = bytes.maketrans(b"dD", b"ee")


def is_one(data: bytes) -> bool:
    return bool(_BANNER.match(data))


def parse(data: bytes) -> FileGraph:
    banner = _BANNER.match(data)
    assert banner
    layout, field, symmetry = _kind(banner[1].decode(errors="replace").lower().split())
    head = _COMMENTS_AND_SIZE.match(data, banner.end())
    assert head
    sparse = layout == "coordinate"
    sizes = ["rows", "columns", "entries"] if sparse else ["rows", "columns"]
    if not re.fullmatch(rb"\s*\d{1,30}(\s+\d{1,30}){%d}\s*" % (len(sizes) - 1), head[1]):
        line, needed = text.line_at(data, head.start(1)), ", ".join(sizes)
        raise UserError(f"line {line} should give its {needed}, and is {text.shown(head[1])}")
    height, width, *rest = map(int, head[1].split())
    nnz = rest[0] if sparse else height * width
    require_size(nnz, (height, width))
    if not nnz:
        raise UserError("it holds no edges")
    if symmetry != "general" and height != width:
        raise UserError(f"it is {symmetry}, but {height} × {width}")
    if not sparse and symmetry != "general":
        nnz = height * (height + (-1 if symmetry == "skew-symmetric" else 1)) // 2

    # With empty lines in place of the head, SciPy's messages count lines as the file does.
    body = b"\n" * (text.line_at(data, head.end()) - 3) + data[head.end() :]
    indices_each = 2 if sparse else 0
    values_each = 0 if field == "pattern" else 1
    body = _checked(body, nnz, indices_each + values_each)
    # As real: SciPy would cut 1.5 in an integer matrix down to 1.
    kind = f"{layout} {'pattern' if field == 'pattern' else 'real'} {symmetry}"
    start = f"%%MatrixMarket matrix {kind}\n".encode() + b" ".join(head[1].split()) + b"\n"
    try:
        matrix = scipy.io.mmread(io.BytesIO(start + body + b"\n"))
    except (OverflowError, ValueError) as error:
        raise UserError(f"it is no valid Matrix Market file: {str(error).rstrip('.')}") from None
    notes = [f"{layout}, {field}, {symmetry}"]
    if symmetry != "general":
        notes.append("the other triangle is filled in")
    if not sparse:
        notes.append("its zeros are left out")
    weighted = field != "pattern" or symmetry == "skew-symmetric"
    return from_scipy(matrix, "Matrix Market", notes, weighted=weighted)


def _kind(words: list[str]) -> tuple[str, str, str]:
    if "complex" in words:
        raise UserError("it holds complex values; only real ones can be measured")
    fields = "real|double|integer|unsigned-integer"
    known = f"matrix (coordinate ({fields}|pattern)|array ({fields})) ({'|'.join(_SYMMETRIES)})"
    if not re.fullmatch(known, " ".join(words)):
        raise UserError(
            f"its first line says {text.shown(' '.join(words))}, where a kind such as"
            " 'matrix coordinate real general' belongs"
        )
    return words[1], words[2], words[3]


def _checked(body: bytes, nnz: int, numbers_each: int) -> bytes:
    if b"%" in body:
        body = re.sub(rb"%.*", b"", body)
    body = body.translate(_FORTRAN)
    if b"+" in body:  # SciPy takes no sign before a number
        body = re.sub(rb"(?<![eE])\+", b" ", body)
    if body.translate(None, b"0123456789eE+-. \t\n"):
        odd = re.search(rb"[^-+.0-9eE\s]\S*", body)
        where = (
            f"line {text.line_at(body, odd.start()) + 2} holds {text.shown(odd[0])}" if odd else ""
        )
        raise UserError(f"{where}; only finite numbers with a decimal point belong there")
    filled = np.frombuffer(b" " + body, np.uint8) > ord(" ")
    found = int(np.count_nonzero(filled[1:] & ~filled[:-1]))
    if found != nnz * numbers_each:
        raise UserError(
            f"its header promises {nnz:,} entries of {numbers_each} numbers each, and"
            f" {found:,} numbers follow"
        )
    return body
