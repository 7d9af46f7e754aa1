"""How many threads a loop of products deserves."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

_THREADED_MIN_MULTIPLIES = 7_000_000


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def threads_for(multiplies: float) -> AbstractContextManager:
    """A context for a loop of products of this size. Small ones lose more by moving between cores than they gain.

    OpenMP's limit belongs to the calling thread alone, and is put back on leaving.
    """
    torch.get_num_threads()  # PyTorch sets a thread's limit at its first use, which must not come inside
    return _openmp().limit(limits=1) if multiplies < _THREADED_MIN_MULTIPLIES else nullcontext()
