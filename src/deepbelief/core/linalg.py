"""Matrix products, each sent to the fastest kernel that PyTorch ships for its size."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

# torch.mm calls MKL, which on AMD processors runs at half the speed of the oneDNN kernels in the same wheel.
# oneDNN costs about 10 microseconds more a call, so small products stay with torch.mm.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
_ONEDNN_MIN_MULTIPLIES = 1_500_000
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


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    return (
        left.numel() * right.shape[1] >= _ONEDNN_MIN_MULTIPLIES
        and _HAS_ONEDNN
        and left.is_cpu
        and left.dtype is torch.float32
        and (right.is_contiguous() or right.T.is_contiguous())  # other strides fall to a slow reference kernel
    )


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `left @ right + bias` for two matrices, as a new tensor."""
    if _suits_onednn(left, right):
        return torch.ops.mkldnn._linear_pointwise.default(left, right.T, bias, "none", [], "")
    return torch.mm(left, right) if bias is None else torch.addmm(bias, left, right)


def outer_sum(left: Tensor, right: Tensor) -> Tensor:
    """Return `left.T @ right`: the sum over rows of their outer products."""
    if not _suits_onednn(left, right):
        return torch.mm(left.T, right)
    # A channels-last shuffle is PyTorch's only vectorised transposition: five times as fast as `.contiguous()`.
    n_rows, width = left.shape
    shuffled = torch.channel_shuffle(left.reshape(-1).view(1, 1, 1, -1).permute(0, 3, 1, 2), n_rows)
    return product(shuffled.reshape(width, n_rows), right)
