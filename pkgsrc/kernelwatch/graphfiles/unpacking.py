"""A file's bytes, with limits on how far an archive may unpack."""

from __future__ import annotations

import gzip
import io
import zipfile
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.graphfiles.graph import require_memory

# Edges shrink at most 50-fold; a bomb shrinks 1000-fold.
_MOST_RATIO, _ALWAYS_ALLOWED = 200, 64 * 2**20
_COPIES = 3  # of the bytes that are alive at once
_CHUNK = 2**24


def content(path: Path) -> tuple[bytes, bool]:
    """The bytes, and whether they were gzipped. It may be a pipe."""
    require_memory(_COPIES * path.stat().st_size)
    with path.open("rb") as file:
        if file.peek(2)[:2] != b"\x1f\x8b":
            return file.read() if path.is_file() else _drain(file, None), False
        packed = io.BytesIO(_drain(file, None))
    with gzip.GzipFile(fileobj=packed) as stream:
        return _drain(stream, packed), True


def _drain(stream: io.BufferedIOBase, source: io.BytesIO | None) -> bytes:
    out = io.BytesIO()
    while chunk := stream.read(_CHUNK):
        out.write(chunk)
        if source:
            _require_ratio(out.tell(), source.tell())
        if len(chunk) == _CHUNK:
            require_memory((_COPIES - 1) * out.tell())
    return out.getvalue()


def open_zip(data: bytes, packed_size: int) -> zipfile.ZipFile:
    """zipfile reads no member past the size that it declares."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    size = sum(member.file_size for member in archive.infolist())
    _require_ratio(size, packed_size)
    require_memory(_COPIES * size)
    if {m.compress_type for m in archive.infolist()} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise UserError("it is a zip archive with another compression than NumPy's and torch's")
    return archive


def member(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as stream:
        return stream.read(archive.getinfo(name).file_size)


def _require_ratio(unpacked: int, packed: int) -> None:
    if unpacked > max(_ALWAYS_ALLOWED, _MOST_RATIO * packed):
        raise UserError(
            f"it unpacks to over {_MOST_RATIO} times its size, which is the limit. If it really is"
            " a graph, store it without compression"
        )
