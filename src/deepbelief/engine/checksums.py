"""Working files that carry their own checksum, and are still plain JSON or safetensors.

The checksum is the SHA-256 of the whole file with zeros in the checksum's place.
"""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from deepbelief.files import write_atomically

_ZEROS = "0" * 64
BLANK = {"checksum": _ZEROS}  # the entry that a file's JSON must have
_ENTRY = re.compile(rb'"checksum": ?"([0-9a-f]{64})"')


class DamagedFile(ValueError):
    """A file is not as it was written."""


def write_checked(path: Path, content: bytes) -> None:
    write_atomically(path, content.replace(_ZEROS.encode(), hashlib.sha256(content).hexdigest().encode(), 1))


def read_checked(path: Path) -> bytes:
    content = path.read_bytes()
    entry = _ENTRY.search(content)
    if not entry or hashlib.sha256(content.replace(entry[1], _ZEROS.encode(), 1)).hexdigest() != entry[1].decode():
        raise DamagedFile(f"{path} is damaged: it does not match its checksum.")
    return content


def write_json(path: Path, entries: dict[str, Any], indent: int | None = None) -> None:
    write_checked(path, json.dumps(BLANK | entries, indent=indent).encode())


def read_json(path: Path) -> dict[str, Any]:
    return {name: value for name, value in json.loads(read_checked(path)).items() if name not in BLANK}


def read_manifest(path: Path) -> dict[str, Any] | None:
    """A folder's record of whose work it holds, if it has one. A damaged one is refused: it may be another's."""
    try:
        return read_json(path) if path.exists() else None
    except DamagedFile as error:
        raise DamagedFile(f"{error} Delete that file and repeat the run; the work that fits the run is kept.") from None
