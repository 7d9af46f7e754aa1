"""Each parameter is described once, by the class that adds it. A public class's docstring gathers them all."""

import inspect
import re
from typing import NamedTuple, TypeVar

Class = TypeVar("Class", bound=type)
_SECTION = r"^{}\n-+\n((?:.+\n?)+)\n?"


class Entry(NamedTuple):
    names: tuple[str, ...]
    kind: str
    text: str  # indented


def entries(cls: type, section: str = "Parameters") -> list[Entry]:
    """From the class and then its bases. An entry is left out if earlier ones have all its names."""
    found, seen = [], set[str]()
    for base in (base for base in cls.__mro__ if base.__module__.startswith(__package__)):
        own = re.search(_SECTION.format(section), inspect.cleandoc(vars(base).get("__doc__") or ""), re.MULTILINE)
        for names, kind, text in re.findall(
            r"^(\w[\w, ]*?)(?: : (.*))?$((?:\n .*)*)", own[1] if own else "", re.MULTILINE
        ):
            if fresh := tuple(name for name in names.split(", ") if name not in seen):
                found.append(Entry(fresh, kind, text))
                seen.update(fresh)
    return found


def documented(cls: Class) -> Class:
    sections = {name: entries(cls, name) for name in ("Parameters", "Attributes")}
    sections["Parameters"].sort(key=lambda entry: entry.names[0] not in ("hidden_layer_sizes", "n_components"))
    text, gathered = inspect.cleandoc(cls.__doc__ or "") + "\n", ""
    for name, own in sections.items():
        text = re.sub(_SECTION.format(name), "", text, flags=re.MULTILINE)
        lines = [f"{', '.join(entry.names)}{entry.kind and ' : '}{entry.kind}{entry.text}\n" for entry in own]
        gathered += f"{name}\n{'-' * len(name)}\n{''.join(lines)}\n" if own else ""
    summary, title, examples = text.partition("Examples\n")
    cls.__doc__ = f"{summary.rstrip()}\n\n{gathered}{title}{examples}".rstrip()
    return cls
