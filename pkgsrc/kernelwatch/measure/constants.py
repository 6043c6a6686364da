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
from pathlib import Path

# In /proc/self/maps. Other libraries, such as CUDA's, have gigabytes of read-only data.
_READ_ONLY_DATA = re.compile(
    rb"^(\w+)-(\w+) r--p .*/(?:libtorch_cpu|_multiarray_umath)[^/\n]*$", re.MULTILINE
)


def read_every_page() -> None:
    """To have Linux map them is not enough: a virtual machine's host waits for a real read."""
    for bounds in _READ_ONLY_DATA.findall(Path("/proc/self/maps").read_bytes()):
        start, end = (int(address, 16) for address in bounds)
        (ctypes.c_char * (end - start)).from_address(start)[:: mmap.PAGESIZE]
