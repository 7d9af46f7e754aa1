"""Digests of any Python object by what it holds and does, the same in every process.

A pickle will not do: it has a function's name alone, and its bytes depend on which equal objects are shared.
"""

import copyreg
import dis
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))


def is_library(code: type | FunctionType) -> bool:
    """Installed code counts by its name. Following it would reach caches and other state that means nothing."""
    name = code.__module__ or ""
    is_known = name.partition(".")[0] in {"deepbelief", *sys.stdlib_module_names}
    return is_known or (getattr(sys.modules.get(name), "__file__", None) or "").startswith(_INSTALLED)


def content_digest(value: Any) -> str:
    """A function counts by its code, its defaults and the present values of the outer names that it reads."""
    known: dict[int, tuple[Any, str]] = {}  # holds each object, so that no other gets its id

    def visit(part: Any) -> str:
        if part is None or type(part) in (bool, int, float, complex, str):
            return repr(part)
        if type(part) is bytes:
            return hashlib.sha256(part).hexdigest()
        if id(part) not in known:
            known[id(part)] = part, "itself"
            digests = [visit(piece) for piece in _pieces(part)]
            text = repr([type(part).__qualname__, sorted(digests) if isinstance(part, set | frozenset) else digests])
            known[id(part)] = part, hashlib.sha256(text.encode()).hexdigest()
        return known[id(part)][1]

    try:
        return hashlib.sha256(visit(value).encode()).hexdigest()[:16]
    except RecursionError:
        return "too deep to tell"


def _pieces(value: Any) -> list[Any]:
    match value:
        case list() | tuple() | set() | frozenset():
            return list(value)
        case dict():
            return list(value.items())
        case torch.Tensor() if value.layout == torch.strided and not value.is_meta:
            flat = value.detach().cpu().resolve_conj().flatten().contiguous()
            return [str(value.dtype), value.shape, flat.view(torch.uint8).numpy() if len(flat) else None]
        case np.ndarray():
            return [str(value.dtype), value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()]
        case ModuleType():
            return [value.__name__]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case FunctionType():
            return _function_pieces(value)
        case MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case type() if is_library(value):
            return [value.__module__, value.__qualname__]
        case type():  # Python adds entries such as __slotnames__ as it goes
            own = {name: item for name, item in vars(value).items() if callable(item) or not name.startswith("__")}
            return [value.__qualname__, value.__bases__, own]
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        recipe = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:  # an open file or a lock, say, which counts by its type
        return []
    if isinstance(recipe, str):
        return [recipe, getattr(value, "__wrapped__", None)]
    return [list(piece) if isinstance(piece, Iterator) else piece for piece in recipe]


def _function_pieces(function: FunctionType) -> list[Any]:
    code, outer = function.__code__, {}
    if is_library(function) and "<" not in function.__qualname__:
        return [function.__module__, function.__qualname__]
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            outer[name] = cell.cell_contents
    if not is_library(function):
        outer |= {name: function.__globals__[name] for name in _global_names(code) if name in function.__globals__}
    return [code, function.__defaults__, function.__kwdefaults__, outer]


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
