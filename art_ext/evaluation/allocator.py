"""Undoing, for the length of a shard, the allocator setting that Dask gives its workers."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# From glibc's malloc.h and mallopt(3).
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3
DEFAULT_BYTES = 2**17
KEEPING = {M_TRIM_THRESHOLD: 2**28, M_TOP_PAD: 2**26, M_MMAP_THRESHOLD: 2**25}
VARIABLES = {
    M_TRIM_THRESHOLD: "MALLOC_TRIM_THRESHOLD_",
    M_TOP_PAD: "MALLOC_TOP_PAD_",
    M_MMAP_THRESHOLD: "MALLOC_MMAP_THRESHOLD_",
}


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Dask has glibc hand every freed activation back to the system, which doubles the time of a CPU attack."""
    if platform.libc_ver()[0] != "glibc" or VARIABLES[M_TRIM_THRESHOLD] not in os.environ:
        yield
        return
    libc = ctypes.CDLL(None)
    before = {option: min(int(os.environ.get(name, DEFAULT_BYTES)), 2**31 - 1) for option, name in VARIABLES.items()}
    for option, value in KEEPING.items():
        libc.mallopt(option, max(value, before[option]))
    try:
        yield
    finally:
        for option, value in before.items():
            libc.mallopt(option, value)
