"""Loading and launching kernels through CUDA's driver API, in torch's context and stream."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_char_p, c_void_p

import torch

from tunedops._build import Unavailable
from tunedops.backends.nvrtc import Compiler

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
        self.library = ctypes.CDLL("libcuda.so.1")
        self._kernels: dict[tuple[object, ...], CudaKernel] = {}

    def kernel(self, device: int, file: str, name: str, *defines: str) -> CudaKernel:
        key = (device, file, name, defines)
        if key not in self._kernels:
            image = self._compiler.image(file, defines, torch.cuda.get_device_capability(device))
            context, module, function = c_void_p(), c_void_p(), c_void_p()
            self.call("cuDevicePrimaryCtxRetain", byref(context), device)
            self.call_in(context, "cuModuleLoadData", byref(module), image)
            self.call_in(context, "cuModuleGetFunction", byref(function), module, name.encode())
            self._kernels[key] = CudaKernel(self, device, context, function)
        return self._kernels[key]

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, name)(*arguments):
            raise self.failure(name, status)

    def failure(self, name: str, status: int) -> RuntimeError:
        text = c_char_p()
        self.library.cuGetErrorString(status, byref(text))
        return RuntimeError(f"{name} failed: {(text.value or b'unknown error').decode()}")

    def call_in(self, context: c_void_p, name: str, *arguments: object) -> None:
        self.call("cuCtxPushCurrent_v2", context)
        try:
            self.call(name, *arguments)
        finally:
            self.call("cuCtxPopCurrent_v2", None)


class CudaKernel:
    def __init__(self, driver: Driver, device: int, context: c_void_p, function: c_void_p) -> None:
        self._driver, self._device = driver, device
        self._context, self._function = context, function
        # Without `argtypes`, which would double the cost of a call; so pointers must be wrapped.
        self._launch = driver.library.cuLaunchKernel
        self._get_context = driver.library.cuCtxGetCurrent

    def launch(self, blocks: int, threads: int, arguments: bytes, layers: int = 1) -> None:
        """A kernel's only parameter is a struct, and `arguments` are its bytes.

        `layers` is the grid's second dimension. Its blocks start one layer after another.
        """
        stream, current = c_void_p(_current_stream(self._device)), c_void_p()
        parameters, shared_bytes = byref(c_char_p(arguments)), 0
        grid, block = (blocks, layers, 1), (threads, 1, 1)
        call = (self._function, *grid, *block, shared_bytes, stream, parameters, None)
        self._get_context(byref(current))
        if current.value == self._context.value:
            if status := self._launch(*call):
                raise self._driver.failure("cuLaunchKernel", status)
            return
        # This thread has another device's context, or like autograd's none yet.
        self._driver.call_in(self._context, "cuLaunchKernel", *call)
        if not current.value and torch.cuda.current_device() == self._device:
            self._driver.call("cuCtxSetCurrent", self._context)  # as the runtime would
