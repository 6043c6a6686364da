"""Mapped pages are counted, so nothing here depends on a clock."""

import json
import subprocess
import sys

# A fork measures a case as a worker's does. Its set-up counts the pages of `.rodata` that it lacks.
UNMAPPED = r"""
import json, mmap, os, re, subprocess, numpy, torch
from kernelwatch.measure.serving import host, worker
def pages_of_constants(name):
    maps = open("/proc/self/maps").read()
    start, path = re.search(rf"^(\w+)-.* (/.*/{name}.*)$", maps, re.M).groups()
    sections = subprocess.check_output(["readelf", "-SW", path], text=True)
    offset, size = re.search(r" \.rodata +PROGBITS +(\w+) \w+ (\w+)", sections).groups()
    first = int(start, 16) + int(offset, 16)
    return range(first // mmap.PAGESIZE, (first + int(size, 16) - 1) // mmap.PAGESIZE + 1)
libraries = [pages_of_constants("libtorch_cpu"), pages_of_constants("_multiarray_umath")]
def print_unmapped():
    pagemap = os.open("/proc/self/pagemap", os.O_RDONLY)
    is_mapped = lambda page: os.pread(pagemap, 8, 8 * page)[7] >> 7
    print(json.dumps([len(pages) - sum(map(is_mapped, pages)) for pages in libraries]), flush=True)
def make():
    print_unmapped()
    os._exit(0)
host.tell = lambda *message: None
if not os.fork():
    print_unmapped()
    worker._report(make)
os.wait()
"""


def test_a_forked_worker_has_every_constant_mapped_before_its_case_begins():
    printed = subprocess.check_output([sys.executable, "-c", UNMAPPED], text=True)
    at_first, in_the_case = map(json.loads, printed.splitlines())
    assert all(at_first)
    assert in_the_case == [0, 0]
