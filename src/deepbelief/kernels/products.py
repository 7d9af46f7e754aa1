"""Matrix products, each sent to the fastest kernel that PyTorch ships for its size."""

import torch
from torch import Tensor

from deepbelief.kernels.private import HAS_BFLOAT16, PREFERS_ONEDNN, onednn_product

# oneDNN costs about 10 microseconds more a call, so small products stay with torch.mm.
_ONEDNN_MIN_MULTIPLIES = 1_500_000


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    return (
        PREFERS_ONEDNN
        and left.numel() * right.shape[1] >= _ONEDNN_MIN_MULTIPLIES
        and left.is_cpu
        and left.dtype is torch.float32
        and (right.is_contiguous() or right.T.is_contiguous())  # other strides fall to a slow reference kernel
    )


def _suits_a_loop(left: Tensor, right: Tensor) -> bool:
    """A stack's float32 product goes to MKL whole. Members that are large or alone are faster one by one."""
    is_large = PREFERS_ONEDNN and left.shape[1] * left.shape[2] * right.shape[2] >= 4 * _ONEDNN_MIN_MULTIPLIES
    return (is_large or len(right) == 1) and left.is_cpu and left.dtype is torch.float32


def stacked(tensors: list[Tensor]) -> Tensor:
    return tensors[0].unsqueeze(0) if len(tensors) == 1 else torch.stack(tensors)


def working_dtype(device: torch.device, multiplies: float) -> torch.dtype:
    """Bfloat16 if the processor has it and the products are large enough to repay the conversions."""
    is_faster = device.type == "cpu" and HAS_BFLOAT16 and multiplies >= 2 * _ONEDNN_MIN_MULTIPLIES
    return torch.bfloat16 if is_faster else torch.float32


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `left @ right + bias`, as a new tensor. `right` and `bias` may be stacks, and then `left` may too."""
    if right.ndim == 3:
        left = left.expand(len(right), -1, -1)
        if _suits_a_loop(left, right):
            biases = [None] * len(right) if bias is None else bias
            return stacked([product(*one) for one in zip(left, right, biases, strict=True)])
        return torch.bmm(left, right) if bias is None else torch.baddbmm(bias.unsqueeze(1), left, right)
    if _suits_onednn(left, right):
        return onednn_product(left, right, bias)
    return torch.mm(left, right) if bias is None else torch.addmm(bias, left, right)


def outer_sum(left: Tensor, right: Tensor) -> Tensor:
    """Return `left.T @ right`: the sum over rows of their outer products. Both may be stacks."""
    if right.ndim == 3:
        return stacked(list(map(outer_sum, left, right))) if _suits_a_loop(left, right) else torch.bmm(left.mT, right)
    if not _suits_onednn(left, right):
        return torch.mm(left.T, right)
    # A channels-last shuffle is PyTorch's only vectorised transposition: five times as fast as `.contiguous()`.
    n_rows, width = left.shape
    shuffled = torch.channel_shuffle(left.reshape(-1).view(1, 1, 1, -1).permute(0, 3, 1, 2), n_rows)
    return product(shuffled.reshape(width, n_rows), right)
