"""The two backward convolutions, each by the fastest route for its shape.

The processor's kernels work on 16 channels at a time, so on a grey or colour picture they mostly multiply by nothing.
"""

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from deepbelief.kernels.products import product

Pair = tuple[int, int]
_FEW_CHANNELS = 3
_PATCH_CELLS = 2**19  # copied at a time, so that they stay in the cache
_BLOCK = 4  # a block of 4 x 4 pixels fills those 16 channels


def _is_thin(n_channels: int, maps: Tensor, dilation: Pair) -> bool:
    return n_channels <= _FEW_CHANNELS and maps.is_cpu and dilation == (1, 1)


def transposed(maps: Tensor, filters: Tensor, bias: Tensor | None, padding: Pair, dilation: Pair) -> Tensor:
    """`conv_transpose2d`. For few channels, one strided convolution makes each block of pixels at once."""
    (_, n_channels, *size), n_rows = filters.shape, len(maps)
    if not _is_thin(n_channels, maps, dilation):
        return functional.conv_transpose2d(maps, filters, bias, padding=padding, dilation=dilation)
    sides = [side + taps - 1 - 2 * pad for side, taps, pad in zip(maps.shape[2:], size, padding, strict=True)]
    high, wide = block = [min(_BLOCK, side) for side in sides]
    margins = [step * (side % step > 0) for side, step in zip(sides, block, strict=True)]  # so that blocks cover all
    padded = functional.pad(filters, (wide - 1, wide - 1, high - 1, high - 1)).flip(2, 3)
    windows = padded.unfold(2, size[0] + high - 1, 1).unfold(3, size[1] + wide - 1, 1).flip(2, 3)
    spread = windows.permute(1, 2, 3, 4, 5, 0).flatten(0, 2).permute(0, 3, 1, 2)
    reach = [taps - 1 - pad + margin for taps, pad, margin in zip(size, padding, margins, strict=True)]
    blocks = functional.conv2d(
        maps, spread, None if bias is None else bias.repeat_interleave(high * wide), block, reach
    )
    pictures = blocks.unflatten(1, (n_channels, high, wide)).permute(0, 1, 4, 2, 5, 3)
    pictures = pictures.reshape(n_rows, n_channels, blocks.shape[2] * high, -1)
    return pictures[:, :, margins[0] :, margins[1] :][:, :, : sides[0], : sides[1]]


def filter_gradient(pictures: Tensor, maps: Tensor, size: Pair, padding: Pair, dilation: Pair) -> Tensor:
    """As (height, width, channel) x filter. For few channels it is a product with the patches."""
    n_channels, n_filters = pictures.shape[1], maps.shape[1]
    if not _is_thin(n_channels, maps, dilation):
        gradient = conv2d_weight(pictures, (n_filters, n_channels, *size), maps, padding=padding, dilation=dilation)
        return gradient.permute(2, 3, 1, 0).reshape(-1, n_filters).contiguous()
    padded = functional.pad(pictures, (padding[1], padding[1], padding[0], padding[0]))
    patches, n_taps = padded.unfold(2, size[0], 1).unfold(3, size[1], 1), size[0] * size[1] * n_channels
    at_once = max(_PATCH_CELLS // patches[0].numel(), 1)
    parts = [
        product(own.permute(4, 5, 1, 0, 2, 3).reshape(n_taps, -1), own_maps.permute(0, 2, 3, 1).reshape(-1, n_filters))
        for own, own_maps in zip(patches.split(at_once), maps.split(at_once), strict=True)
    ]
    return torch.stack(parts).sum(0)
