"""NumPy and MATLAB files, as named arrays."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from deepbelief.columns.cells import note

ARRAY_SUFFIXES = (".npy", ".npz", ".mat")


def read_arrays(path: Path) -> dict[str, Any]:
    """A .npy file is memory-mapped, and its array is named X."""
    if path.suffix.lower() == ".mat":
        arrays = _read_matlab(path)
    else:
        try:
            stored = np.load(path, mmap_mode="r", allow_pickle=False)
            arrays = {"X": stored} if isinstance(stored, np.ndarray) else dict(stored)
        except (ValueError, EOFError, zipfile.BadZipFile):
            raise ValueError(
                f"{path} is damaged, is not a NumPy file, or holds Python objects, which are never loaded."
            ) from None
    return {name: _finite(name, array) for name, array in arrays.items()}


def _finite(name: str, array: Any) -> Any:
    if not isinstance(array, np.ndarray) or array.dtype.kind != "f" or not array.size:
        return array
    if not np.isinf([np.fmin.reduce(array, None), np.fmax.reduce(array, None)]).any():
        return array
    note(f"{name} holds infinity in {np.isinf(array).sum()} of its cells; they count as missing.")
    return np.where(np.isinf(array), np.nan, array)


def _read_matlab(path: Path) -> dict[str, Any]:
    from scipy.io.matlab import MatReadError, loadmat  # slow to import

    try:
        variables = loadmat(path)
    except NotImplementedError:
        raise ValueError(f"{path} has MATLAB's format 7.3. Save it again with the option -v7.") from None
    except (MatReadError, ValueError, TypeError, IndexError, OSError, zlib.error) as error:
        raise ValueError(f"{path} is damaged, or is not a MATLAB file ({error}).") from None
    arrays, waiting = {}, [item for item in variables.items() if not item[0].startswith("__")]
    for name, array in waiting:
        if scipy.sparse.issparse(array):
            arrays[name] = array.tocsr()
        elif array.dtype.names and array.size == 1:  # a struct
            waiting += [(field, array[field].item()) for field in array.dtype.names]
        elif array.dtype == object and all(np.size(cell) <= 1 for cell in array.flat):  # a cell array of labels
            arrays[name] = np.array([cell.item() if cell.size else None for cell in array.flat], object)
        elif array.dtype.kind == "U":
            arrays[name] = np.char.strip(array)
        elif array.dtype.kind in "biuf":
            arrays[name] = np.ascontiguousarray(array)
    return arrays
