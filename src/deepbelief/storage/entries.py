"""The types of entry from which the file's schema is built. Each writes a value, and checks it as it reads."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

Tensors = dict[str, Tensor]


class BadEntry(ValueError):
    """`path` leads from the top of the file to the entry."""

    def __init__(self, fault: str, path: tuple[object, ...] = ()) -> None:
        super().__init__(f"{'.'.join(map(str, path))} {fault}".strip())
        self.fault, self.path = fault, path


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise BadEntry(fault)


@dataclass
class Scope:
    """The file's tensors, and the lengths that the axes of the present record have shown so far."""

    tensors: Tensors
    lengths: dict[str, int] = field(default_factory=dict)


class Entry(ABC):
    @abstractmethod
    def write(self, value: Any, tensors: Tensors) -> Any:
        """JSON data, in which an array is the name that it was given in `tensors`."""

    @abstractmethod
    def read(self, data: Any, scope: Scope) -> Any: ...

    def read_at(self, key: object, data: Any, scope: Scope) -> Any:
        try:
            return self.read(data, scope)
        except BadEntry as error:
            raise BadEntry(error.fault, (key, *error.path)) from None


def store(tensor: Tensor, tensors: Tensors) -> str:
    tensors[name := f"{len(tensors):04d}"] = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
    return name


class Scalar(Entry):
    """One of these JSON types. A number is finite, and at least `least`."""

    def __init__(self, *types: type, least: float = -math.inf) -> None:
        self.types, self.least = types, least

    def write(self, value: Any, tensors: Tensors) -> Any:
        return value.item() if isinstance(value, np.generic) else value

    def read(self, data: Any, scope: Scope) -> Any:
        require(type(data) in self.types, f"is not of type {self.types[0].__name__}")
        require(isinstance(data, str) or (math.isfinite(data) and data >= self.least), "is out of range")
        return data


class Named(Entry):
    """One of a few values, by its name."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values

    def write(self, value: Any, tensors: Tensors) -> Any:
        return next(name for name, known in self.values.items() if known == value)

    def read(self, data: Any, scope: Scope) -> Any:
        require(isinstance(data, str) and data in self.values, f"is not one of {', '.join(self.values)}")
        return self.values[data]


class Array(Entry):
    """A finite tensor. Within a record, axes of one name have one length."""

    def __init__(self, dtype: torch.dtype, *axes: str, as_numpy: bool = False) -> None:
        self.dtype, self.axes, self.as_numpy = dtype, axes, as_numpy

    def write(self, value: Any, tensors: Tensors) -> Any:
        return store(torch.tensor(value) if isinstance(value, np.ndarray) else value, tensors)

    def read(self, data: Any, scope: Scope) -> Any:
        require(isinstance(data, str) and data in scope.tensors, "names no tensor")
        tensor = scope.tensors[data]
        require(tensor.dtype == self.dtype, f"has the type {tensor.dtype}, not {self.dtype}")
        shape = [scope.lengths.setdefault(axis, n) for axis, n in zip(self.axes, tensor.shape, strict=False)]
        require(
            tensor.ndim == len(self.axes) and shape == list(tensor.shape), f"has the wrong shape, {list(tensor.shape)}"
        )
        require(tensor.isfinite().all(), "is not finite")
        return tensor.numpy() if self.as_numpy else tensor


class Many(Entry):
    def __init__(self, item: Entry, container: Callable[[list[Any]], Any] = list) -> None:
        self.item, self.container = item, container

    def write(self, value: Any, tensors: Tensors) -> Any:
        return [self.item.write(item, tensors) for item in value]

    def read(self, data: Any, scope: Scope) -> Any:
        require(isinstance(data, list), "is not a list")
        return self.container([self.item.read_at(number, item, scope) for number, item in enumerate(data)])


class Defaulted(Entry):
    """It may be absent from a record, and then keeps its default, but is never null."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry

    def write(self, value: Any, tensors: Tensors) -> Any:
        return self.entry.write(value, tensors)

    def read(self, data: Any, scope: Scope) -> Any:
        return self.entry.read(data, scope)


class Optional(Defaulted):
    """The same, and null for None."""

    def write(self, value: Any, tensors: Tensors) -> Any:
        return None if value is None else self.entry.write(value, tensors)

    def read(self, data: Any, scope: Scope) -> Any:
        return None if data is None else self.entry.read(data, scope)


class Record(Entry):
    """A JSON object. `entries` are by the file's keys, which `attributes` maps to the code's names where they differ.

    `build` takes the values by those names, and `check` raises if the result does not hang together.
    """

    def __init__(
        self,
        build: Callable[..., Any],
        entries: dict[str, Entry],
        check: Callable[[Any], None] | None = None,
        attributes: Mapping[str, str] | None = None,
    ) -> None:
        self.build, self.entries, self.check = build, entries, check
        self.attributes = {key: (attributes or {}).get(key, key) for key in entries}

    def write(self, value: Any, tensors: Tensors) -> Any:
        values = value if isinstance(value, dict) else vars(value)
        present = {key: name for key, name in self.attributes.items() if name in values}
        return {key: self.entries[key].write(values[name], tensors) for key, name in present.items()}

    def read(self, data: Any, scope: Scope) -> Any:
        require(isinstance(data, dict), "is not an object")
        for key in data.keys() ^ self.entries.keys():
            require(
                isinstance(self.entries.get(key), Defaulted),
                f"{'has an unknown' if key in data else 'lacks the'} entry {key!r}",
            )
        inner = Scope(scope.tensors)
        built = self.build(
            **{self.attributes[key]: self.entries[key].read_at(key, item, inner) for key, item in data.items()}
        )
        if self.check:
            self.check(built)
        return built


class OneOf(Entry):
    """One of several records, told apart by their entry "kind"."""

    def __init__(self, records: dict[str, Record]) -> None:
        self.records = records

    def write(self, value: Any, tensors: Tensors) -> Any:
        kind = next(kind for kind, record in self.records.items() if record.build is type(value))
        return {"kind": kind} | self.records[kind].write(value, tensors)

    def read(self, data: Any, scope: Scope) -> Any:
        require(isinstance(data, dict), "is not an object")
        record = Named(self.records).read_at("kind", data.get("kind"), scope)
        return record.read({key: item for key, item in data.items() if key != "kind"}, scope)


TRUTH, TEXT, REAL, COUNT = Scalar(bool), Scalar(str), Scalar(float, int), Scalar(int, least=0)


def singles(*axes: str) -> Array:
    return Array(torch.float32, *axes)


def doubles(*axes: str, as_numpy: bool = False) -> Array:
    return Array(torch.float64, *axes, as_numpy=as_numpy)
