"""Fixed features of a signal, for a committee to learn from: how often shapes occur in it, and its spectrum."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepbelief.kernels.state import Fixed
from deepbelief.models.network import Network

_LONGEST_SEGMENT = 256  # finer spectra did no better on held-out signals


@dataclass(frozen=True)
class Spectrum(Fixed):
    """Welch's log power spectrum of each channel. It is a convolution, so that ONNX needs no Fourier transform."""

    n_channels: int
    length: int

    @property
    def segment(self) -> int:
        return min(self.length, max(_LONGEST_SEGMENT * 8 // max(self.n_channels, 8), 16))

    @property
    def n_bands(self) -> int:
        return self.segment // 2 + 1

    @cached_property
    def waves(self) -> Tensor:
        """Cosines and then sines under a Hann window."""
        times = torch.arange(self.segment, dtype=torch.float64)
        angles = torch.outer(times[: self.n_bands], times) * (2 * math.pi / self.segment)
        window = ((times + 0.5) * (math.pi / self.segment)).sin().square() / math.sqrt(self.segment)
        return (torch.cat([angles.cos(), angles.sin()]) * window).float().view(-1, 1, 1, self.segment)

    def __call__(self, rows: Tensor) -> Tensor:
        stride = 1, max(self.segment // 4, 1)
        parts = functional.conv2d(rows.reshape(-1, 1, 1, self.length), self.waves.to(rows.device), None, stride=stride)
        powers = (parts * parts).mean((2, 3), True).reshape(-1, 2, self.n_bands).sum(1)
        return (powers + 1e-7).log().reshape(-1, self.n_channels * self.n_bands)


@dataclass(eq=False)
class Front(Fixed):
    """`projection` takes the filters' features, the spectrum and, if it is wide enough for them, the values too."""

    filters: Network
    projection: Network

    @cached_property
    def spectrum(self) -> Spectrum:
        n_channels, _, length = self.filters.wirings[0].shape  # type: ignore[attr-defined]
        return Spectrum(n_channels, length)

    @property
    def n_derived(self) -> int:
        return self.filters.widths[-1] + self.spectrum.n_channels * self.spectrum.n_bands

    @property
    def width(self) -> int:
        return self.projection.widths[-1]

    def joined(self, features: Tensor, rows: Tensor) -> Tensor:
        return torch.cat([features, self.spectrum(rows), *[rows] * (self.projection.widths[0] > self.n_derived)], 1)

    def __call__(self, rows: Tensor) -> Tensor:
        return self.projection(self.joined(self.filters(rows), rows))

    def to(self, device: torch.device | str) -> "Front":
        filters, projection = self.filters.to(device), self.projection.to(device)
        return self if filters is self.filters else replace(self, filters=filters, projection=projection)

    def module(self) -> nn.Module:
        return FrontModule(self)


class FrontModule(nn.Module):
    def __init__(self, front: Front) -> None:
        super().__init__()
        self.front, self.filters, self.projection = front, front.filters.module(), front.projection.module()

    def forward(self, rows: Tensor) -> Tensor:
        return self.projection(self.front.joined(self.filters(rows), rows))
