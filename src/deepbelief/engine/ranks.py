"""Data parallelism over the ranks of a `torch.distributed` process group."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from deepbelief.kernels.flat import flatten, views_like
from deepbelief.kernels.state import Fixed

Result = TypeVar("Result")


@dataclass(frozen=True)
class Ranks(Fixed):
    """Every rank holds the same data and weights, and works on its own part of each batch."""

    rank: int = 0
    size: int = 1

    @classmethod
    def joined(cls, is_distributed: bool) -> "Ranks":
        if not is_distributed:
            return cls()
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

    def gather_on_leader(self, value: object) -> list:
        """The same for rank 0, and nothing for the others."""
        values = [value] * self.size if self.rank == 0 else []
        if self.size > 1:
            dist.gather_object(value, values or None)
        return values

    def on_leader(self, work: Callable[[], Result]) -> Result:
        """Rank 0 does the work. Every rank gets its result or its error, so none is left waiting."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = work()
            except Exception as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, src=0)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    @contextmanager
    def held_by_leader(self, context: AbstractContextManager[None]) -> Iterator[None]:
        with ExitStack() as held:
            self.on_leader(lambda: held.enter_context(context))
            yield
