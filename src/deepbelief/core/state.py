"""Snapshots of a running algorithm, for checkpoints."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor


class Stateful:
    """Marks an object whose tensors, numbers and generators, lists of them included, are its whole changing state.

    Every such attribute must exist once the constructor returns, so that a fresh object can take a snapshot back.
    """


def _leaves(holder: Any, prefix: str) -> Iterator[tuple[str, Any, Any]]:
    slots = holder if isinstance(holder, list) else vars(holder)
    for key in range(len(slots)) if isinstance(slots, list) else list(slots):
        value = slots[key]
        if isinstance(value, Stateful | list):
            yield from _leaves(value, f"{prefix}{key}.")
        elif isinstance(value, Tensor | torch.Generator | np.random.Generator | int | float):
            yield f"{prefix}{key}", slots, key


def snapshot(holder: Stateful) -> dict[str, Tensor]:
    """Copy the state to the CPU, one tensor a name."""
    state = {}
    for name, slots, key in _leaves(holder, ""):
        value = slots[key]
        if isinstance(value, torch.Generator):
            state[name] = value.get_state()
        elif isinstance(value, np.random.Generator):
            state[name] = torch.tensor(list(json.dumps(value.bit_generator.state, default=np.ndarray.tolist).encode()))
        elif isinstance(value, Tensor):
            state[name] = value.to("cpu", copy=True, memory_format=torch.contiguous_format)
        else:
            state[name] = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    return state


def restore(holder: Stateful, state: dict[str, Tensor]) -> None:
    """Put a snapshot back. Tensors are overwritten in place, so views of them stay valid."""
    for name, slots, key in _leaves(holder, ""):
        value, saved = slots[key], state[name]
        if isinstance(value, torch.Generator):
            value.set_state(saved)
        elif isinstance(value, np.random.Generator):
            value.bit_generator.state = json.loads(bytes(saved.tolist()))
        elif not isinstance(value, Tensor):
            slots[key] = saved.item()
        elif value.shape == saved.shape:
            value.copy_(saved)
        else:
            slots[key] = saved.to(value.device)
