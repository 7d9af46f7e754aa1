"""Joining the other processes that torchrun has started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from deepbelief.engine.ranks import Ranks
from deepbelief.estimators.base import Estimator


@contextmanager
def process_group(model: Estimator) -> Iterator[Ranks]:
    """Under torchrun, set the model up to be fitted with the others, each on its own accelerator."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield Ranks()
        return
    device = model._device()
    if device.type == "cpu":
        dist.init_process_group("gloo")
    else:
        device = _own_accelerator(device)
        torch.accelerator.set_device_index(device)
        dist.init_process_group(
            f"cpu:gloo,{device.type}:{dist.get_default_backend_for_device(device)}", device_id=device
        )
    try:
        model.set_params(distributed=True, device=str(device))
        yield Ranks.joined(True)
    finally:
        dist.destroy_process_group()


def _own_accelerator(wanted: torch.device) -> torch.device:
    """Two ranks on one GPU deadlock NCCL. Every rank of a machine refuses alike, so none waits for another."""
    local_rank, n_devices = int(os.environ.get("LOCAL_RANK", 0)), torch.accelerator.device_count()
    n_processes = int(os.environ.get("LOCAL_WORLD_SIZE", local_rank + 1))
    if n_processes > n_devices:
        raise ValueError(
            f"Each of this machine's {n_processes} processes needs its own {wanted.type} device, and there are "
            f"{n_devices}. Lower --nproc-per-node."
        )
    if wanted.index is not None and n_processes > 1:
        raise ValueError(f"{n_processes} processes cannot share {wanted}. Use --device {wanted.type}.")
    return wanted if wanted.index is not None else torch.device(wanted.type, local_rank)
