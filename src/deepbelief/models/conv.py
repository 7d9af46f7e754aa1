"""Convolutional layers as users ask for them, and those that they get without asking."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from deepbelief.kernels.state import Fixed
from deepbelief.models.wiring import DENSE, Convolution, Wiring

Shape = tuple[int, ...]  # of a row: channels and length, or channels, height and width
_SMALLEST_SIDE = 4  # pooling goes on until here, so that the dense layer above stays small
_SIGNAL_TAPS = 9  # as in MiniRocket; 5 did worse on held-out signals, and 15 no better


@dataclass(frozen=True)
class Conv(Fixed):
    """A convolutional layer (Lee et al. 2009), for `hidden_layer_sizes`. It slides over signals or pictures.

    Parameters
    ----------
    n_filters : int
        The layer's channels.
    size : int
        The length of a filter, or the side of a square one. The input is padded with zeros, and keeps its size.
    pool : int or "mean"
        Pass on the largest activity in each block of this side, or each filter's mean over all positions.
    dilations : tuple of int
        The steps between a filter's taps. The filters are divided evenly among them.

    Examples
    --------
    >>> Conv(32, size=5, pool=2)
    Conv(n_filters=32, size=5, pool=2, dilations=(1,))
    """

    n_filters: int
    size: int = 5
    pool: int | str = 2
    dilations: tuple[int, ...] = (1,)

    def __post_init__(self) -> None:
        are_counts = isinstance(self.dilations, tuple) and self.dilations and all(map(_is_count, self.dilations))
        if not (_is_count(self.n_filters) and _is_count(self.size) and (_is_count(self.pool) or self.pool == "mean")):
            raise ValueError(f"{self} needs positive integers, or 'mean' for the pool.")
        if not are_counts or len(self.dilations) > self.n_filters:
            raise ValueError(f"{self} needs a tuple of positive integers as dilations, at most one for each filter.")
        if len(self.dilations) > 1 and self.size % 2 == 0:
            raise ValueError(f"{self} needs an odd size, so that filters of all dilations have the same centres.")


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) > 0


def wirings(sizes: Sequence[int | Conv], shape: Shape | None) -> list[tuple[int, Wiring]]:
    """Each layer's columns of weights, and its wiring."""
    found: list[tuple[int, Wiring]] = []
    for number, layer in enumerate(sizes, 1):
        if not isinstance(layer, Conv):
            found.append((layer, DENSE))
            continue
        if shape is None:
            raise ValueError("Conv needs X as an array of rows x channels x length, or x channels x height x width.")
        if found and found[-1][1].is_dense:
            raise ValueError("Each Conv must come before all dense layers.")
        if (reach := (layer.size - 1) * max(layer.dilations) + 1) > min(shape[1:]):
            raise ValueError(
                f"The filters of layer {number} span {reach} values, but its input is only "
                f"{' x '.join(map(str, shape[1:]))}. Use smaller filters, or less pooling below them."
            )
        wiring = _convolution(layer, shape, is_first=not found)
        found.append((int(layer.n_filters), wiring))
        shape = (int(layer.n_filters), *wiring.pooled_sides[3 - len(shape) :])
    return found


def _convolution(layer: Conv, shape: Shape, is_first: bool) -> Convolution:
    def both(side: Any) -> tuple[int, int]:
        return int(side) if len(shape) == 3 else 1, int(side)

    picture = shape[0], shape[1] if len(shape) == 3 else 1, shape[-1]
    pool = None if layer.pool == "mean" else both(layer.pool)
    return Convolution(picture, both(layer.size), pool, tuple(map(int, layer.dilations)), is_first)


def pooling_stack(shape: Shape, widths: Sequence[int] = (32, 64, 128), depth: int = 1) -> tuple[Conv, ...]:
    """Stages that each shrink the sides. All but the first have `depth` layers."""
    size, pool = (5, 2) if len(shape) == 3 else (_SIGNAL_TAPS, 4)
    layers: list[Conv] = []
    sides, stage = list(shape[1:]), 0
    while not layers or max(sides) > _SMALLEST_SIDE:
        width, own_size = widths[min(stage, len(widths) - 1)], min(size, min(sides) - 1 + min(sides) % 2)
        layers += [Conv(width, own_size, 1)] * (depth - 1 if stage else 0) + [Conv(width, own_size, pool)]
        sides, stage, size = [-(-side // pool) for side in sides], stage + 1, size // 2 + 1 | 1 if not stage else size
    return tuple(layers)


def dilated_bank(shape: Shape, n_filters: int) -> Conv:
    """Short filters whose taps lie 1, 2, 4 and so on apart, up to the whole signal."""
    size = min(_SIGNAL_TAPS, shape[1] - 1 + shape[1] % 2)
    n_dilations = max((shape[1] - 1) // max(size - 1, 1), 1).bit_length()
    return Conv(max(n_filters // n_dilations, 1) * n_dilations, size, "mean", tuple(2**n for n in range(n_dilations)))
