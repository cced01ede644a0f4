"""Set a process up for analysis."""

import ctypes
import gc
import os
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process(sharing: int = 1) -> None:
    """Call it before the first analysis. `sharing` is the number of such processes on this machine."""
    torch.set_num_threads(max(torch.get_num_threads() // sharing, 1))
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):  # no two chests have the same shape
        os.environ.setdefault(cache, "128")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages for torch: faulting small ones in costs seconds
    gc.freeze()  # or each full collection walks all of torch's objects
    if platform.libc_ver()[0] == "glibc":  # it would return each layer's output to the kernel, and fault it in again
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 256 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
