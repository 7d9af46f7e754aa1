"""Every call into PyTorch's private kernels. Where a version lacks one, public calls give the same result.

The update kernels are those behind `torch.optim`, whose classes take over a second to import, and whose step costs
more than a small layer's whole batch.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor


def _find(path: str) -> Any:
    try:
        return attrgetter(path)(torch)
    except AttributeError:
        return None


def prefers_onednn(processor: str) -> bool:
    """torch.mm calls MKL, which uses AVX-512 on Intel's processors alone, and on others runs at half oneDNN's speed.

    On Intel's, oneDNN makes a fit take up to 1.6 times as long. Without AVX-512, it loses a tenth to a quarter.
    """
    return _HAS_WIDE_ONEDNN and "Intel" not in processor


_HAS_WIDE_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_CAPABILITIES: dict[str, Any] = (_find("cpu.get_capabilities") or dict)()
PREFERS_ONEDNN = prefers_onednn(_CAPABILITIES.get("cpu_name", ""))
_LINEAR = _find("ops.mkldnn._linear_pointwise.default") if torch.backends.mkldnn.is_available() else None
HAS_BFLOAT16 = _HAS_WIDE_ONEDNN and (_find("cpu._is_avx512_bf16_supported") or bool)()
_SGD, _ADAMW = _find("_fused_sgd_"), _find("_fused_adamw_")
_SIGMOID_BACKWARD = _find("ops.aten.sigmoid_backward.grad_input")
_RELU_BACKWARD = _find("ops.aten.threshold_backward.grad_input")
_BELOW_AUTOGRAD = _find("_C._AutoDispatchBelowADInplaceOrView")


def without_autograd() -> AbstractContextManager:
    """Spares this thread's calls their book-keeping, as `torch.inference_mode` does, but makes ordinary tensors."""
    return (_BELOW_AUTOGRAD or nullcontext)()


def onednn_product(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    if _LINEAR is None:
        return torch.nn.functional.linear(left, right.T, bias)
    return _LINEAR(left, right.T, bias, "none", [], "")


def sigmoid_backward_(gradient: Tensor, means: Tensor) -> Tensor:
    if _SIGMOID_BACKWARD is None:
        return gradient.mul_(means).mul_(1 - means)
    return _SIGMOID_BACKWARD(gradient, means, grad_input=gradient)


def relu_backward_(gradient: Tensor, means: Tensor) -> Tensor:
    if _RELU_BACKWARD is None:
        return gradient.mul_(means > 0)
    return _RELU_BACKWARD(gradient, means, 0, grad_input=gradient)


def momentum_step_(
    parameters: Sequence[Tensor],
    gradients: Sequence[Tensor],
    velocities: Sequence[Tensor],
    rate: float,
    momentum: float,
    dampening: float,
    weight_decay: float,
) -> None:
    """A step of `torch.optim.SGD`."""
    if _SGD is not None:
        return _SGD(
            parameters,
            gradients,
            velocities if momentum else [],
            weight_decay=weight_decay,
            momentum=momentum,
            lr=rate,
            dampening=dampening,
            nesterov=False,
            maximize=False,
            is_first_step=False,
        )
    for parameter, gradient, velocity in zip(parameters, gradients, velocities, strict=True):
        move = gradient.add(parameter, alpha=weight_decay)
        parameter.sub_(velocity.mul_(momentum).add_(move, alpha=1 - dampening) if momentum else move, alpha=rate)


def adamw_step_(
    parameters: Sequence[Tensor],
    gradients: Sequence[Tensor],
    means: Sequence[Tensor],
    squares: Sequence[Tensor],
    count: Tensor,
    rate: float,
    betas: tuple[float, float],
    weight_decay: float,
) -> None:
    """Step number `count` of `torch.optim.AdamW`."""
    if _ADAMW is not None:
        return _ADAMW(
            parameters,
            gradients,
            means,
            squares,
            [],
            [count] * len(gradients),
            lr=rate,
            beta1=betas[0],
            beta2=betas[1],
            weight_decay=weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
    for parameter, gradient, mean, square in zip(parameters, gradients, means, squares, strict=True):
        mean.lerp_(gradient, 1 - betas[0])
        square.lerp_(gradient.square(), 1 - betas[1])
        spread = (square / (1 - betas[1] ** count)).sqrt_().add_(1e-8)
        parameter.mul_(1 - rate * weight_decay).addcdiv_(mean / (1 - betas[0] ** count), spread, value=-rate)
