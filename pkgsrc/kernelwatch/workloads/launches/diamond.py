"""The diamond: one kernel, three side by side, one more, and then a function on the host.

torch cannot launch a host function, so this uses NVIDIA's bindings to the driver.
"""

from __future__ import annotations

import ctypes
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch

from kernelwatch.measure import accuracy, compat
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads.launches.work import Work, forked

driver = compat.require_module("cuda.bindings.driver")
nvrtc = compat.require_module("cuda.bindings.nvrtc")

_SIZE = 8
_SIDES = ("raise_a", "raise_b", "raise_c")


class Diamond(Work):
    bytes, operations = 16 * _SIZE * 4, 6 * _SIZE

    def __init__(self) -> None:
        self._abc = torch.empty(3, _SIZE, device="cuda")
        self._d = torch.empty(_SIZE, pin_memory=True)  # both the kernels and the host reach it
        self._pointers = [ctypes.c_void_p(array.data_ptr()) for array in (*self._abc, self._d)]
        self._arguments = (ctypes.c_void_p * 4)(*map(ctypes.addressof, self._pointers))
        self._streams = [torch.cuda.Stream() for _ in _SIDES[1:]]
        module = _checked(driver.cuModuleLoadData(_compile()))
        self._kernels = {
            name: _checked(driver.cuModuleGetFunction(module, name.encode()))
            for name in ("set_start", *_SIDES, "add_up")
        }
        self._add_one = _host_function()
        # Not through the bindings, whose wrapper serves one call only: a graph's second replay
        # would fail (NVIDIA/cuda-python#790).
        self._launch_on_host = ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc

    def reset(self) -> None:
        self._abc.fill_(float("nan"))
        self._d.fill_(float("nan"))

    def launch(self) -> None:
        main = torch.cuda.current_stream()
        self._launch("set_start", main)
        # The main stream takes one side. Idle, it would add an edge from the top to the bottom.
        with forked(self._streams):
            for name, stream in zip(_SIDES, [main, *self._streams]):
                self._launch(name, stream)
        self._launch("add_up", main)
        stream_handle = ctypes.c_void_p(main.cuda_stream)
        _checked((self._launch_on_host(stream_handle, self._add_one, self._pointers[-1]),))

    def check(self) -> accuracy.Error:
        return accuracy.verify("d", self._d, torch.full((_SIZE,), 13.0), 0)

    def _launch(self, name: str, stream: torch.cuda.Stream) -> None:
        shape, arguments = (1, 1, 1, _SIZE, 1, 1), ctypes.addressof(self._arguments)
        kernel = self._kernels[name]
        _checked(driver.cuLaunchKernel(kernel, *shape, 0, stream.cuda_stream, arguments, 0))


def to_dot(graph: torch.cuda.CUDAGraph) -> str:
    """The driver's own drawing of a captured graph, less the process's addresses."""
    with tempfile.NamedTemporaryFile("r") as file:
        handle = driver.CUgraph(graph.raw_cuda_graph())
        _checked(driver.cuGraphDebugDotPrint(handle, file.name.encode(), 0))
        return re.sub(r"0x[0-9a-fA-F]+", "", Path(file.name).read_text())


def _host_function() -> Any:
    """Native, or the driver's thread would wait for Python's lock in every launch."""
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    if not shutil.which(compiler[0]):
        raise NoNumber(Outcome.NOT_INSTALLED, "the host function needs a C++ compiler")
    source = Path(__file__).with_name("diamond_host.cpp").read_bytes()
    with tempfile.TemporaryDirectory() as scratch:
        library = f"{scratch}/host.so"
        flags = ["-O2", "-shared", "-fPIC", f"-DSIZE={_SIZE}"]
        command = [*compiler, *flags, "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=source, check=True)
        return ctypes.CDLL(library).add_one


def _compile() -> bytes:
    source = Path(__file__).with_name("diamond.cu").read_bytes()
    program = _checked(nvrtc.nvrtcCreateProgram(source, b"diamond.cu", 0, [], []))
    target = "--gpu-architecture=sm_{}{}".format(*torch.cuda.get_device_capability())
    _checked(nvrtc.nvrtcCompileProgram(program, 1, [target.encode()]))
    image = b" " * int(_checked(nvrtc.nvrtcGetCUBINSize(program)))
    _checked(nvrtc.nvrtcGetCUBIN(program, image))
    return image


def _checked(returned: tuple[Any, ...]) -> Any:
    """The bindings return a status, and then the value if there is one."""
    if int(returned[0]):
        raise RuntimeError(f"CUDA reported {returned[0]!r}")
    return returned[-1]
