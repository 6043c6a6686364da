"""Brings the constants of torch's and NumPy's CPU kernels into memory, before a call is timed.

Their AVX-512 code loads some constants under a mask, such as the infinity that `exp` returns on
overflow. If the mask is empty and the constant's page is not mapped, the CPU takes over 100 ns to
find that it need not fault, and the page stays unmapped. That makes `sigmoid` 45 times slower,
for as long as nothing else happens to read near that page. A fork starts with none mapped.
"""

from __future__ import annotations

import ctypes
import mmap
import re
import struct
from pathlib import Path
from typing import Iterator

# In /proc/self/maps. Other libraries, such as CUDA's, have gigabytes of read-only data.
_LIBRARY_START = re.compile(
    rb"^(\w+)-\w+ r\S+ 0+ [^/\n]*(/.*/(?:libtorch_cpu|_multiarray_umath)[^/\n]*\.so)$", re.MULTILINE
)
_ELF_HEADER = struct.Struct("=40xQ12xH2x")  # where the sections are listed, and how many
_ELF_SECTION = struct.Struct("=4xIQQ8xQ24x")  # type, flags, address and size
_PROGRAM_DATA, _LOADED_READ_ONLY = 1, 2  # a type, and flags


def read_every_page() -> None:
    """To have Linux map them is not enough: a virtual machine's host waits for a real read."""
    for start, library in _LIBRARY_START.findall(Path("/proc/self/maps").read_bytes()):
        for offset, size in _read_only_sections(library):
            section = (ctypes.c_char * size).from_address(int(start, 16) + offset)
            section[:: mmap.PAGESIZE]
            section[-1:]


def _read_only_sections(library: bytes) -> Iterator[tuple[int, int]]:
    """The mappings do not tell: some builds map them together with 300 MB of code."""
    with open(library, "rb") as file:
        position, count = _ELF_HEADER.unpack(file.read(_ELF_HEADER.size))
        file.seek(position)
        sections = _ELF_SECTION.iter_unpack(file.read(count * _ELF_SECTION.size))
    for kind, flags, offset, size in sections:
        if (kind, flags) == (_PROGRAM_DATA, _LOADED_READ_ONLY):
            yield offset, size
