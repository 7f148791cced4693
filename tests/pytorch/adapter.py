"""Installs the add-on's native adapter under Python's libtorch, with a pool made through the C API."""

import ctypes
import os
from pathlib import Path

BUNDLE = Path(os.environ.get("BUNDLE", Path(__file__).parent / "build" / "bundle"))
FRUGAL = 1


class Options(ctypes.Structure):
    _fields_ = (
        ("device", ctypes.c_int32),
        ("strategy", ctypes.c_int32),
        ("limit_bytes", ctypes.c_uint64),
        ("initial_bytes", ctypes.c_uint64),
        ("simulated_bytes", ctypes.c_uint64),
        ("memory", ctypes.c_int32),
        ("flags", ctypes.c_uint32),
        ("unused_fields", ctypes.c_uint64 * 8),
        ("overflow_bytes", ctypes.c_uint64),
    )


class Pool:
    def __init__(self, **options: int) -> None:
        self._library = ctypes.CDLL(str(BUNDLE / "liblazyfree.so"))
        self._library.lazyfree_last_error.restype = ctypes.c_char_p
        self._pointer = ctypes.c_void_p()
        chosen = Options(**options)
        size = ctypes.c_size_t(ctypes.sizeof(chosen))
        self._call("pool_create", ctypes.byref(self._pointer), ctypes.byref(chosen), size)

    def _call(self, function: str, *arguments: object) -> None:
        if getattr(self._library, f"lazyfree_{function}")(*arguments) != 0:
            raise RuntimeError(self._library.lazyfree_last_error().decode())

    def install(self) -> None:
        handler = (ctypes.c_uint64 * 11)()
        self._call("pool_get_handler", self._pointer, handler)
        adapter = ctypes.CDLL(str(BUNDLE / "liblazyfree_pytorch.so"))
        adapter.lazyfree_pytorch_install_for_tests.restype = ctypes.c_bool
        if not adapter.lazyfree_pytorch_install_for_tests(handler):
            raise RuntimeError("the adapter refused; see stderr")

    def _counter(self, index: int) -> int:
        stats = (ctypes.c_uint64 * 15)()
        self._call("pool_get_stats", self._pointer, stats, ctypes.c_size_t(ctypes.sizeof(stats)))
        return int(stats[index])

    def live_bytes(self) -> int:
        return self._counter(0)

    def reserved_bytes(self) -> int:
        return self._counter(1)

    def peak_live_bytes(self) -> int:
        return self._counter(2)

    def out_of_memory_errors(self) -> int:
        return self._counter(9)

    def peak_host_bytes(self) -> int:
        return self._counter(14)
