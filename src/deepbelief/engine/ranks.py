"""Data parallelism over the ranks of a `torch.distributed` process group."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from deepbelief.kernels.flat import flatten, views_like
from deepbelief.kernels.state import Fixed


@dataclass(frozen=True)
class Ranks(Fixed):
    """Every rank holds the same data and weights, and works on its own part of each batch."""

    rank: int = 0
    size: int = 1

    @classmethod
    def joined(cls) -> "Ranks":
        if not (dist.is_available() and dist.is_initialized()):
            raise ValueError("distributed=True needs a process group: call torch.distributed.init_process_group first.")
        return cls(dist.get_rank(), dist.get_world_size())

    def part(self, batch: Tensor) -> Tensor:
        return batch if self.size == 1 or len(batch) < self.size else batch.tensor_split(self.size)[self.rank]

    def average_(self, tensors: list[Tensor]) -> list[Tensor]:
        if self.size > 1:
            flat = flatten(tensors)
            dist.all_reduce(flat)
            for tensor, total in zip(tensors, views_like(flat, tensors), strict=True):
                torch.div(total, self.size, out=tensor)
        return tensors

    def gather(self, value: object) -> list:
        """Every rank's value, in rank order."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values
