"""Seeded random numbers that leave the global generators alone."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from deepbelief.kernels.state import Stateful

_BITS_OF_ONE = np.float32(1).view(np.uint32)


class Noise(Stateful):
    """A private random stream on one device. On the CPU, uniform bits come from NumPy, which is twice as fast."""

    def __init__(self, seed: int, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)
        self.generator = torch.Generator(self.device).manual_seed(seed)
        self.host = np.random.Generator(np.random.SFC64(seed)) if self.device.type == "cpu" else None

    def uniform(self, shape: Sequence[int]) -> Tensor:
        """Values in [0, 1). On the CPU, random bits become the mantissas of floats in [1, 2)."""
        if not self.host:
            return torch.rand(shape, generator=self.generator, device=self.device, dtype=torch.float32)
        count = math.prod(shape)
        words = self.host.bit_generator.random_raw(-(-count // 2)).view(np.uint32)[:count]
        words >>= 9
        words |= _BITS_OF_ONE
        values = words.view(np.float32)
        values -= 1
        return torch.from_numpy(values.reshape(shape))

    def numpy(self) -> np.random.Generator:
        """A generator on the host, seeded from this stream."""
        return np.random.default_rng(int(self.integers(2**62, ())))

    def normal(self, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device, dtype=dtype)

    def integers(self, high: int, shape: Sequence[int]) -> Tensor:
        return torch.randint(high, shape, generator=self.generator, device=self.device)

    def signed_bytes(self, shape: Sequence[int]) -> Tensor:
        """Uniform integers from -128 to 127: eight from each draw, so far cheaper than `uniform`."""
        count = math.prod(shape)
        if self.host:
            bits = self.host.bit_generator.random_raw(-(-count // 8))
            return torch.from_numpy(bits.view(np.int8)[:count].reshape(shape))
        words = torch.empty(-(-count // 8), dtype=torch.int64, device=self.device)
        return words.random_(-(2**63), None, generator=self.generator).view(torch.int8)[:count].view(shape)

    def signs(self, shape: Sequence[int]) -> Tensor:
        """-1 or +1 with equal probability."""
        return self.signed_bytes(shape).float().add_(0.5).sign_()

    def keep_mask(self, shape: Sequence[int], drop: float | Tensor) -> Tensor:
        """0 with probability `drop` (rounded to 1/256), else the value that makes the mean 1. A tensor broadcasts."""
        draws = self.signed_bytes(shape).float()
        if isinstance(drop, Tensor):
            levels = (drop * 256).round_().clamp_(max=255)
            return (draws + (129 - levels)).clamp_(0, 1).mul_(256 / (256 - levels))
        dropped = min(round(drop * 256), 255)
        return draws.ge_(dropped - 128).mul_(256 / (256 - dropped))

    def jitter(self, shape: Sequence[int]) -> Tensor:
        """Bell-shaped noise of mean 0 and variance 1: the normal quantiles of 256 equally likely levels."""
        return self.signed_bytes(shape).float().add_(0.5).div_(128).erfinv_().mul_(1.4178)
