"""Compiles lazyfree.cuh, as it is shipped, with NVRTC, which needs no GPU.

Run it with a Python that has the nvidia-cuda-nvrtc wheel installed, and with cargo on the PATH.
"""

import ctypes
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

PRINT_HEADER = ["cargo", "run", "--quiet", "--locked", "--package", "lazyfree-cuh"]
OLDEST_ARCHITECTURE = 70

KERNEL = b"""
#include "lazyfree.cuh"
#include "lazyfree.cuh"

extern "C" __global__ void replace(lazyfree::Heap heap, void** blocks, int bytes) {
  heap.free(blocks[threadIdx.x]);
  blocks[threadIdx.x] = heap.malloc(bytes);
}
"""

# Hosts pass the handle as a 64-bit integer, so the kernel has to take exactly that.
HANDLE_PARAMETER = re.compile(r"\.param \.align 8 \.b8 replace_param_0\[8\]")


class CompileError(Exception):
    """NVRTC refused the source or warned about it."""


class Nvrtc:
    """The compiler in the installed wheel."""

    def __init__(self) -> None:
        """Load the library and the header, or exit saying what to install."""
        try:
            files = metadata.files("nvidia-cuda-nvrtc") or []
        except metadata.PackageNotFoundError:
            files = []
        paths = {file.name.split(".so.")[0]: str(file.locate()) for file in files}
        if "libnvrtc" not in paths:
            sys.exit(f"NVRTC is missing: {sys.executable} -m pip install nvidia-cuda-nvrtc")
        # NVRTC opens its builtins by bare name, which works only once they are loaded.
        self._builtins = ctypes.CDLL(paths["libnvrtc-builtins"])
        self._library = ctypes.CDLL(paths["libnvrtc"])
        self._header = subprocess.check_output(PRINT_HEADER, cwd=Path(__file__).parent)

    def _call(self, name: str, *arguments: object) -> None:
        status = self._library[name](*arguments)
        if status != 0:
            sys.exit(f"{name} failed with status {status}")

    def _text(self, getter: str, program: ctypes.c_void_p) -> str:
        size = ctypes.c_size_t()
        self._call(f"{getter}Size", program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        self._call(getter, program, text)
        return text.value.decode()

    def architectures(self) -> list[int]:
        """Return the compute capabilities that this NVRTC targets, oldest first."""
        count = ctypes.c_int()
        self._call("nvrtcGetNumSupportedArchs", ctypes.byref(count))
        values = (ctypes.c_int * count.value)()
        self._call("nvrtcGetSupportedArchs", values)
        return sorted(values)

    def compile(self, source: bytes, options: list[str]) -> str:
        """Return the PTX of a source that may include the header and nothing else."""
        program = ctypes.c_void_p()
        texts = (ctypes.c_char_p * 1)(self._header)
        names = (ctypes.c_char_p * 1)(b"lazyfree.cuh")
        self._call("nvrtcCreateProgram", ctypes.byref(program), source, b"user.cu", 1, texts, names)
        try:
            flags = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
            status = self._library.nvrtcCompileProgram(program, len(options), flags)
            log = self._text("nvrtcGetProgramLog", program).strip()
            if status != 0 or log:
                raise CompileError(log or f"status {status}")
            return self._text("nvrtcGetPTX", program)
        finally:
            self._call("nvrtcDestroyProgram", ctypes.byref(program))


def check_compiles(nvrtc: Nvrtc, architecture: int, standard: str) -> None:
    """Require a clean build down to machine code, with the handle as one 8-byte parameter."""
    ptx = nvrtc.compile(KERNEL, [f"-arch=sm_{architecture}", f"-std={standard}"])
    if not HANDLE_PARAMETER.search(ptx):
        sys.exit("the kernel does not take the heap as one 8-byte parameter")
    print(f"ok: sm_{architecture}, {standard}")


def check_refuses_old_devices(nvrtc: Nvrtc, architecture: int) -> None:
    """Require the header's own message below sm_70, which NVRTC 13 can only be made to imitate."""
    source = b"#undef __CUDA_ARCH__\n#define __CUDA_ARCH__ 610\n" + KERNEL
    try:
        nvrtc.compile(source, [f"-arch=compute_{architecture}"])
    except CompileError as error:
        if "needs compute capability 7.0" not in str(error):
            raise
        print("ok: sm_61 is refused")
    else:
        sys.exit("the header compiled for sm_61")


def main() -> None:
    """Check the oldest and newest of both the architectures and the language standards."""
    nvrtc = Nvrtc()
    usable = [value for value in nvrtc.architectures() if value >= OLDEST_ARCHITECTURE]
    try:
        check_compiles(nvrtc, usable[0], "c++11")
        check_compiles(nvrtc, usable[-1], "c++20")
        check_refuses_old_devices(nvrtc, usable[0])
    except CompileError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
