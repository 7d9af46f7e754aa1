"""Matrix products, each sent to the fastest kernel that PyTorch ships for its size."""

import torch
from torch import Tensor

from deepbelief.kernels.private import onednn_product

# torch.mm calls MKL, which on AMD processors runs at half the speed of the oneDNN kernels in the same wheel.
# oneDNN costs about 10 microseconds more a call, so small products stay with torch.mm.
_ONEDNN_MIN_MULTIPLIES = 1_500_000


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    return (
        left.numel() * right.shape[1] >= _ONEDNN_MIN_MULTIPLIES
        and left.is_cpu
        and left.dtype is torch.float32
        and (right.is_contiguous() or right.T.is_contiguous())  # other strides fall to a slow reference kernel
    )


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `left @ right + bias`, as a new tensor. `right` and `bias` may be stacks, and then `left` may too."""
    if right.ndim == 3:
        left = left.expand(len(right), -1, -1)
        return torch.bmm(left, right) if bias is None else torch.baddbmm(bias.unsqueeze(1), left, right)
    if _suits_onednn(left, right):
        return onednn_product(left, right, bias)
    return torch.mm(left, right) if bias is None else torch.addmm(bias, left, right)


def outer_sum(left: Tensor, right: Tensor) -> Tensor:
    """Return `left.T @ right`: the sum over rows of their outer products."""
    if not _suits_onednn(left, right):
        return torch.mm(left.T, right)
    # A channels-last shuffle is PyTorch's only vectorised transposition: five times as fast as `.contiguous()`.
    n_rows, width = left.shape
    shuffled = torch.channel_shuffle(left.reshape(-1).view(1, 1, 1, -1).permute(0, 3, 1, 2), n_rows)
    return product(shuffled.reshape(width, n_rows), right)
