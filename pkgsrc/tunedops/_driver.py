"""Loading and launching kernels through CUDA's driver API, in torch's context and stream."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass

import torch

from tunedops._build import Unavailable
from tunedops._nvrtc import Compiler

# The private function, which Triton uses too, is several microseconds quicker.
_current_stream = getattr(
    torch._C,
    "_cuda_getCurrentRawStream",
    lambda device: torch.cuda.current_stream(device).cuda_stream,
)


class Driver:
    def __init__(self) -> None:
        if not torch.version.cuda or not torch.cuda.is_available():
            raise Unavailable("torch sees no CUDA device")
        self._compiler = Compiler(torch.version.cuda)
        self._library = ctypes.CDLL("libcuda.so.1")
        pointer, count = ctypes.c_void_p, ctypes.c_uint
        self._library.cuLaunchKernel.argtypes = [pointer, *[count] * 7, *[pointer] * 3]
        self._kernels: dict[tuple[object, ...], Kernel] = {}

    def kernel(self, device: int, file: str, name: str, *defines: str) -> Kernel:
        key = (device, file, name, defines)
        if key not in self._kernels:
            image = self._compiler.cubin(file, defines, torch.cuda.get_device_capability(device))
            context, module, function = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
            self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
            self.call_in(context, "cuModuleLoadData", ctypes.byref(module), image)
            self.call_in(
                context, "cuModuleGetFunction", ctypes.byref(function), module, name.encode()
            )
            self._kernels[key] = Kernel(self, device, context, function)
        return self._kernels[key]

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            text = ctypes.c_char_p()
            self._library.cuGetErrorString(status, ctypes.byref(text))
            raise RuntimeError(f"{name} failed: {(text.value or b'unknown error').decode()}")

    def call_in(self, context: ctypes.c_void_p, name: str, *arguments: object) -> None:
        """This thread may have no context yet (autograd's do not), or another device's."""
        current = ctypes.c_void_p()
        self._library.cuCtxGetCurrent(ctypes.byref(current))
        if current.value == context.value:
            self.call(name, *arguments)
            return
        self.call("cuCtxPushCurrent_v2", context)
        try:
            self.call(name, *arguments)
        finally:
            self.call("cuCtxPopCurrent_v2", None)


@dataclass(frozen=True)
class Kernel:
    driver: Driver
    device: int
    context: ctypes.c_void_p
    function: ctypes.c_void_p

    def launch(self, blocks: int, threads: int, arguments: bytes) -> None:
        """A kernel's only parameter is a struct, and `arguments` are its bytes."""
        stream = _current_stream(self.device)
        parameters = ctypes.byref(ctypes.c_char_p(arguments))
        shape = (blocks, 1, 1, threads, 1, 1)
        self.driver.call_in(
            self.context, "cuLaunchKernel", self.function, *shape, 0, stream, parameters, None
        )
