"""One model in one safetensors file. docs/model-files.md describes the format."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from deepbelief.files import PathLike, write_atomically
from deepbelief.storage.migration import MIGRATIONS
from deepbelief.storage.schema import ESTIMATORS, read_model, write_model

FORMAT_VERSION = 5


def _checksum(description: str, tensors: dict[str, Tensor]) -> str:
    hasher = hashlib.sha256(description.encode())
    for name, tensor in sorted(tensors.items()):
        hasher.update(f"{name} {tensor.numpy().dtype.name} {list(tensor.shape)}".encode())
        hasher.update(tensor.numpy().tobytes())
    return hasher.hexdigest()


def save(model: Any, path: PathLike) -> None:
    """Write a fitted estimator. If the write fails, a file already at `path` stays whole."""
    if type(model) not in ESTIMATORS:
        raise TypeError(f"save takes one of deepbelief's own estimators, not a {type(model).__name__}.")
    check_is_fitted(model)
    tensors: dict[str, Tensor] = {}
    description = json.dumps(write_model(model, tensors), separators=(",", ":"))
    metadata = {
        "format": "deepbelief",
        "format_version": str(FORMAT_VERSION),
        "model": description,
        "sha256": _checksum(description, tensors),
    }
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def load(path: PathLike, device: str = "cpu") -> Any:
    """Read a model that `save` wrote, to run on `device`. No code from the file is run."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no model file at {path}.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            version = _version(metadata, path)
            names = file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a safetensors model file ({error}).") from None
    try:
        if _checksum(metadata["model"], tensors) != metadata["sha256"]:
            raise ValueError("its checksum does not match")
        data = json.loads(metadata["model"])
        for older in range(version, FORMAT_VERSION):
            data = MIGRATIONS[older](data, tensors)
        model = read_model(data, tensors)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RuntimeError) as error:
        raise ValueError(f"The model file {path} is damaged: {error}.") from None
    model.set_params(device=device).note_settings()
    return model


def _version(metadata: dict[str, str], path: PathLike) -> int:
    version = metadata.get("format_version", "")
    if metadata.get("format") != "deepbelief" or not (version.isdecimal() and len(version) < 9 and int(version)):
        raise ValueError(f"{path} is a safetensors file, but not a deepbelief model.")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, from a newer deepbelief; this one reads up to version "
            f"{FORMAT_VERSION}. Upgrade deepbelief."
        )
    return int(version)
