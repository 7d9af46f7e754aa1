"""The IDX format of MNIST and its relatives."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

MAX_BYTES = 2**33
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_PIECE = 2**24


def read_idx(path: Path) -> np.ndarray:
    """Read in pieces, so that memory follows the file's real content and not what its header claims."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            zeros, type_code, n_axes = struct.unpack(">HBB", file.read(4))
            if zeros or type_code not in _TYPES or not 1 <= n_axes <= 4:
                raise ValueError(f"{path} is not an IDX file.")
            shape, dtype = struct.unpack(f">{n_axes}I", file.read(4 * n_axes)), np.dtype(_TYPES[type_code])
            size = math.prod(shape) * dtype.itemsize
            if not 0 < size <= MAX_BYTES:
                raise ValueError(f"{path} declares the shape {shape}, which is empty or past the limit of 8 GiB.")
            content = bytearray()
            while len(content) <= size and (piece := file.read(min(_PIECE, size + 1 - len(content)))):
                content += piece
    except (struct.error, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is truncated or damaged ({error}).") from None
    if len(content) != size:
        state = "truncated" if len(content) < size else "too long"
        raise ValueError(f"{path} is {state}: its header declares the shape {shape}.")
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def read_split(folder: Path, *prefixes: str) -> tuple[np.ndarray, np.ndarray | None] | None:
    """The images and any labels whose file names hold one of the prefixes, or None if there are no such images."""

    def find(kind: str) -> Path | None:
        found = [p for p in sorted(folder.iterdir()) if any(f"{pre}-{kind}" in p.name.lower() for pre in prefixes)]
        found = [path for path in found if path.is_file()]
        if len({path.name.removesuffix(".gz").replace(".", "-") for path in found}) > 1:
            raise ValueError(f"{folder} holds more than one data set: {', '.join(path.name for path in found)}.")
        return found[0] if found else None

    image_file, label_file = find("images"), find("labels")
    if image_file is None:
        return None
    images, labels = read_idx(image_file), None if label_file is None else read_idx(label_file)
    if images.ndim < 2:
        raise ValueError(f"{image_file} has one axis, so it does not hold images.")
    if labels is not None and labels.shape != images.shape[:1]:
        raise ValueError(f"{image_file} holds {len(images)} images, but {label_file} has the shape {labels.shape}.")
    return images, labels
