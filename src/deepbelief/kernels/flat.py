"""Several tensors as one vector, and back."""

import torch
from torch import Tensor


def flatten(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def views_like(vector: Tensor, tensors: list[Tensor]) -> list[Tensor]:
    """The parts of a flattened vector, in the shapes of `tensors`. They share its memory."""
    parts = vector.split([tensor.numel() for tensor in tensors])
    return [part.view_as(tensor) for part, tensor in zip(parts, tensors, strict=True)]
