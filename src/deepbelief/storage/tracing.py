"""Recording PyTorch code as an ONNX graph, so that export needs no second copy of the mathematics."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError:
    raise ImportError("Export needs ONNX: install deepbelief with its 'onnx' extra.") from None

_TYPES = {torch.float32: TensorProto.FLOAT, torch.float64: TensorProto.DOUBLE}
_ELEMENTWISE = {
    **{
        name: name.capitalize()
        for name in ("abs", "asinh", "exp", "floor", "log", "relu", "sigmoid", "sign", "sin", "sinh")
    },
    **{"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "truediv": "Div", "minimum": "Min", "matmul": "MatMul"},
}
_TESTS = {"lt": "Less", "gt": "Greater", "eq": "Equal", "isnan": "IsNaN"}


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(self, operator: str, inputs: list[Any], dtype: torch.dtype, **attributes: Any) -> "Traced":
        """An input that is not traced becomes a constant, and a real one takes the type of the last traced input."""
        reals = next(value.dtype for value in reversed(inputs) if isinstance(value, Traced))
        names = [value.name if isinstance(value, Traced) else self._constant(value, reals) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"v{len(self.nodes)}"], **attributes))
        return Traced(self, self.nodes[-1].output[0], dtype)

    def _constant(self, value: Any, reals: torch.dtype) -> str:
        if not isinstance(value, np.ndarray):
            value = torch.as_tensor(value, dtype=reals).detach().numpy()
        self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return self.constants[-1].name


class Traced:
    """Stands in for a tensor, with the methods that the models use. One that works in place gives a new value."""

    device = torch.device("cpu")

    def __init__(self, graph: Graph, name: str, dtype: torch.dtype) -> None:
        self.graph, self.name, self.dtype = graph, name, dtype

    def _node(self, operator: str, *others: Any, **attributes: Any) -> "Traced":
        return self.graph.add(operator, [self, *others], self.dtype, **attributes)

    def __getattr__(self, name: str) -> Callable[..., "Traced"]:
        bare = name.strip("_")
        if bare in _ELEMENTWISE:
            return lambda *others, **_: self._node(_ELEMENTWISE[bare], *others)
        if bare in _TESTS:
            return lambda *others: self.graph.add(_TESTS[bare], [self, *others], torch.bool)
        if name == f"{bare}_":
            return getattr(self, bare)
        raise AttributeError(f"ONNX export does not know the tensor method {name}.")

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), options: Any = None) -> "Traced":
        first, *rest = arguments
        if function is torch.cat:
            return first[0]._node("Concat", *first[1:], axis=rest[0])
        if function is torch.where:
            return first.graph.add("Where", list(arguments), next(v for v in rest if isinstance(v, Traced)).dtype)
        if function is torch.nn.functional.linear:
            return first._node("Gemm", *rest, transB=1)
        if function is torch.nn.functional.conv2d:
            return first._convolved(*rest, **options)
        return getattr(first, function.__name__)(*rest, **options or {})

    def _convolved(
        self, filters: Any, bias: Any, stride: Any = (1, 1), padding: Any = (0, 0), dilation: Any = (1, 1)
    ) -> "Traced":
        return self._node(
            "Conv", filters, *[bias] * (bias is not None), strides=stride, pads=padding * 2, dilations=dilation
        )

    def max_pool2d(self, size: tuple[int, int], ceil_mode: bool, **_: Any) -> "Traced":
        return self._node("MaxPool", kernel_shape=size, strides=size, ceil_mode=int(ceil_mode))

    def mean(self, dims: tuple[int, ...], keepdim: bool) -> "Traced":
        return self._node("ReduceMean", axes=dims, keepdims=int(keepdim))

    def reshape(self, *shape: int) -> "Traced":
        return self._node("Reshape", np.array(shape))

    def permute(self, *dims: int) -> "Traced":
        return self._node("Transpose", perm=dims)

    def flatten(self, start: int) -> "Traced":
        return self._node("Flatten", axis=start)

    def to(self, dtype: torch.dtype) -> "Traced":
        return self if dtype == self.dtype else self.graph.add("Cast", [self], dtype, to=_TYPES[dtype])

    def float(self) -> "Traced":
        return self.to(torch.float32)

    def double(self) -> "Traced":
        return self.to(torch.float64)

    def clamp(self, min: Any = None, max: Any = None) -> "Traced":
        above = self if min is None else self._node("Max", min)
        return above if max is None else above._node("Min", max)

    def fmod(self, divisor: Any) -> "Traced":
        return self._node("Mod", divisor, fmod=1)

    def softmax(self, dim: int) -> "Traced":
        return self._node("Softmax", axis=dim)

    def sum(self, dim: int) -> "Traced":
        return self._node("ReduceSum", np.array([dim]), keepdims=0)

    def unsqueeze(self, dim: int) -> "Traced":
        return self._node("Unsqueeze", np.array([dim]))

    def index_select(self, dim: int, places: Any) -> "Traced":
        return self._node("Gather", np.asarray(places), axis=dim)

    def __getitem__(self, place: int) -> "Traced":
        return self.index_select(0, place)

    def narrow(self, dim: int, start: int, length: int) -> "Traced":
        return self.index_select(dim, np.arange(start, start + length))


for _name in ("add", "sub", "mul", "truediv", "matmul", "lt", "gt", "eq"):  # Python looks for operators on the class
    setattr(Traced, f"__{_name}__", lambda self, other, name=_name: getattr(self, name)(other))
