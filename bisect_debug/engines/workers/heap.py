"""What a worker's memory holds before the engine writes to it.

An engine that reads memory which it never wrote is right or wrong by luck. glibc can fill new memory with a chosen
byte, and that makes such a fault certain under one of two opposite fills. With another C library nothing is filled.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from typing import Any

ZEROS, THREES = 255, 191  # glibc's settings under which new memory reads as floats of 0, and of about 3
FILLS = (ZEROS, THREES)
TUNABLES = "GLIBC_TUNABLES"
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_MAX, M_PERTURB = -1, -2, -4, -6
KEPT_BYTES, GROWTH_BYTES = 512 << 20, 32 << 20


def tunables(fill: int) -> str:
    """For a new process. glibc's cache of small blocks bypasses the fill, and can be turned off only at the start."""
    return f"glibc.malloc.tcache_count=0:glibc.malloc.perturb={fill}"


def keep_freed_memory() -> None:
    """Weights and tensors are freed and allocated several times over. Fetching new pages each time doubles the time."""
    _set(M_MMAP_MAX, 0)
    _set(M_TOP_PAD, GROWTH_BYTES)
    _set(M_TRIM_THRESHOLD, KEPT_BYTES)


@contextlib.contextmanager
def filled(fill: int) -> Iterator[None]:
    """In this process, and in any program that the engine starts."""
    if fill:
        os.environ[TUNABLES] = tunables(fill)
        _set(M_PERTURB, fill)
    try:
        yield
    finally:
        if fill:
            _set(M_PERTURB, 0)


def stirred() -> list[bytes]:
    """Blocks to keep, with gaps between them, so that repeats of a stray access do not all meet the same bytes."""
    # Bytes below 64 are small, finite floats: padding that a kernel multiplies by zero stays harmless.
    blocks = [(size, bytes([size % 64]) * (600 + 16 * size)) for size in os.urandom(128)]
    return [block for size, block in blocks if size % 2]


def give_back(keep: int) -> None:
    """What a conversion has freed, but for `keep` bytes. Another worker needs it next, and used pages come cheapest."""
    if (libc := _glibc()) is not None:
        _set(M_PERTURB, 0)
        block = libc.malloc(min(keep, KEPT_BYTES))
        libc.malloc_trim(0)
        libc.free(block)


def _set(parameter: int, value: int) -> None:
    if (libc := _glibc()) is not None:
        libc.mallopt(parameter, value)


@functools.cache
def _glibc() -> Any:
    if sys.platform == "linux":
        with contextlib.suppress(ImportError):
            import ctypes

            if hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
                libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
                return libc
    return None
