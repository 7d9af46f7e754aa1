"""Snapshots of a running algorithm, for checkpoints and for undoing a step."""

import json
import os
from collections.abc import Callable, Iterator
from inspect import isroutine
from typing import Any

import numpy as np
import torch
from torch import Tensor


class Fixed:
    """Marks an object that training does not change, such as settings or data."""


class Stateful:
    """Marks an object whose changing state is tensors, arrays, numbers and generators, in any containers.

    Every such attribute must exist once the constructor returns, so that a fresh object can take a snapshot back.
    Any other attribute must be immutable, `Fixed`, or named in `unsaved`.
    """

    unsaved: tuple[str, ...] = ()


class UnsavableState(TypeError):
    """A snapshot would miss part of the state."""


_IMMUTABLE = (Fixed, type(None), str, bytes, frozenset, range, slice, type, os.PathLike, torch.device, torch.dtype)
_IN_PLACE = (Tensor, np.ndarray, torch.Generator, np.random.Generator)


def _slots(holder: Any, prefix: str = "", strict: bool = True) -> Iterator[tuple[str, Any, Any]]:
    """The name, container and key of each piece of state."""
    slots: Any = vars(holder) if isinstance(holder, Stateful) else holder
    for key in list(slots) if isinstance(slots, dict) else range(len(slots)):
        value = slots[key]
        if isinstance(value, _IMMUTABLE) or key in getattr(holder, "unsaved", ()):
            continue
        if isinstance(value, Stateful | list | tuple | dict):
            yield from _slots(value, f"{prefix}{key}.", strict)
        elif isinstance(value, _IN_PLACE):
            yield f"{prefix}{key}", slots, key
        elif isinstance(value, int | float | np.number):
            if not isinstance(slots, tuple):
                yield f"{prefix}{key}", slots, key
        elif strict and not isroutine(value):
            raise UnsavableState(
                f"A checkpoint cannot hold {prefix}{key}, a {type(value).__name__}. Keep it as tensors and numbers, "
                "or name it in the class's `unsaved` if training does not change it."
            )


def _copy(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.clone()
    if isinstance(value, torch.Generator):
        return value.get_state()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    return value.copy() if isinstance(value, np.ndarray) else value


def _put(slots: Any, key: Any, saved: Any) -> None:
    """Tensors are overwritten in place, so views of them stay valid."""
    value = slots[key]
    if isinstance(value, torch.Generator):
        value.set_state(saved)
    elif isinstance(value, np.random.Generator):
        value.bit_generator.state = saved
    elif isinstance(value, Tensor | np.ndarray) and value.shape == saved.shape:
        value[...] = saved
    else:
        slots[key] = saved.to(value.device) if isinstance(value, Tensor) else saved


def remember(holder: Stateful) -> Callable[[], None]:
    """Return a function that puts the state back as it is now, as far as it is within reach."""
    saved = [(slots, key, slots[key], _copy(slots[key])) for _, slots, key in _slots(holder, strict=False)]

    def undo() -> None:
        for slots, key, original, value in saved:
            if slots[key] is not original:
                slots[key] = original
            _put(slots, key, value)

    return undo


def snapshot(holder: Stateful) -> dict[str, Tensor]:
    """Copy the state to the CPU, one tensor a name."""
    state = {}
    for name, slots, key in _slots(holder):
        value = _copy(slots[key])
        if isinstance(value, dict):
            value = list(json.dumps(value, default=np.ndarray.tolist).encode())
        state[name] = (value if isinstance(value, Tensor) else torch.tensor(np.asarray(value))).cpu().contiguous()
    return state


def restore(holder: Stateful, state: dict[str, Tensor]) -> None:
    """Put a snapshot back."""
    found = list(_slots(holder))
    if unmatched := state.keys() ^ {name for name, _, _ in found}:
        raise UnsavableState(f"Cannot resume: {min(unmatched)} must exist, at its full length, from the start.")
    for name, slots, key in found:
        value, saved = slots[key], state[name]
        if isinstance(value, np.random.Generator):
            _put(slots, key, json.loads(bytes(saved.tolist())))
        elif isinstance(value, Tensor | torch.Generator):
            _put(slots, key, saved)
        else:
            _put(slots, key, saved.numpy() if isinstance(value, np.ndarray) else saved.item())
