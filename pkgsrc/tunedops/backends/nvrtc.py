"""Compiling CUDA source with the NVRTC that comes with torch, so that no toolkit is needed."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import os
import sys
from pathlib import Path
from typing import Iterator, Sequence

import torch

from tunedops._build import KERNELS, Unavailable, cache_dir, store, stored


class Compiler:
    def __init__(self, cuda_version: str) -> None:
        self._library = _load(cuda_version.partition(".")[0])
        major, minor = ctypes.c_int(), ctypes.c_int()
        self._library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        self._version = (major.value, minor.value)
        if self._version < (11, 1):
            raise Unavailable("the CUDA kernels need a torch built with CUDA 11.1 or later")

    def image(self, file: str, defines: Sequence[str], capability: tuple[int, int]) -> bytes:
        """Code for one GPU architecture, cached on disk.

        A card that is newer than this NVRTC gets PTX, which its driver compiles.
        """
        wanted, known = 10 * capability[0] + capability[1], self._architectures()
        nearest = max((number for number in known if number <= wanted), default=wanted)
        if nearest == wanted:
            kind, target = "CUBIN", f"sm_{wanted}"
        else:
            kind, target = "PTX", f"compute_{nearest}"
        sources = {path.name: path.read_bytes() for path in sorted((KERNELS / "cuda").iterdir())}
        options = ["--std=c++17", f"--gpu-architecture={target}"]
        options += [f"-D{define}" for define in defines]
        key = hashlib.sha256(repr((sources, file, options, self._version)).encode()).hexdigest()
        path = cache_dir() / f"{key[:24]}.{kind.lower()}"
        if (image := stored(path)) is None:
            with _locale_kept():
                image = self._compile(file, sources, options, kind)
            store(path, image)
        return image

    def _architectures(self) -> list[int]:
        if self._version < (11, 2):  # which cannot be asked
            return [35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86]
        count = ctypes.c_int()
        self._library.nvrtcGetNumSupportedArchs(ctypes.byref(count))
        numbers = (ctypes.c_int * count.value)()
        self._library.nvrtcGetSupportedArchs(numbers)
        return list(numbers)

    def _compile(
        self, file: str, sources: dict[str, bytes], options: list[str], kind: str
    ) -> bytes:
        program = ctypes.c_void_p()
        headers = {name.encode(): text for name, text in sources.items() if name != file}
        self._library.nvrtcCreateProgram(
            ctypes.byref(program),
            sources[file],
            file.encode(),
            len(headers),
            _strings(list(headers.values())),
            _strings(list(headers)),
        )
        try:
            encoded = _strings([option.encode() for option in options])
            if self._library.nvrtcCompileProgram(program, len(options), encoded):
                log = self._fetch(program, "ProgramLog").decode(errors="replace")
                raise RuntimeError(f"{file} did not compile:\n{log}")
            return self._fetch(program, kind)
        finally:
            self._library.nvrtcDestroyProgram(ctypes.byref(program))

    def _fetch(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(self._library, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(self._library, f"nvrtcGet{what}")(program, buffer)
        return buffer.raw


@contextlib.contextmanager
def _locale_kept() -> Iterator[None]:
    """NVRTC leaves its thread in the C locale, where `open` reads and writes only ASCII."""
    uselocale = ctypes.CDLL(None).uselocale
    uselocale.argtypes, uselocale.restype = [ctypes.c_void_p], ctypes.c_void_p
    usual = uselocale(None)
    try:
        yield
    finally:
        uselocale(usual)


def _strings(items: list[bytes]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(items))(*items)


def _load(major: str) -> ctypes.CDLL:
    folders: list[Path] = []
    for entry in sys.path:
        folders += Path(entry).glob("nvidia/*/lib")
    folders.append(Path(torch.__file__).parent / "lib")
    folders.append(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64"))
    for folder in folders:
        for path in sorted(folder.glob(f"libnvrtc*.so.{major}*")):
            if "builtins" not in path.name and ".alt." not in path.name:
                # NVRTC opens its builtins by name, and pip's folder is on no search path.
                for builtins in folder.glob(f"libnvrtc-builtins.so.{major}*"):
                    ctypes.CDLL(str(builtins))
                return ctypes.CDLL(str(path))
    versions = ["11.2", "11.1"] if major == "11" else [major]  # 11.2 serves up to 11.8
    for version in versions:
        with contextlib.suppress(OSError):
            return ctypes.CDLL(f"libnvrtc.so.{version}")
    raise Unavailable(f"NVRTC {major} was not found beside torch or in CUDA_HOME")
