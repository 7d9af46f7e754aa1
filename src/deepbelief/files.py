"""Writing files so that a crash or a full disk never damages what is already there."""

import os
import tempfile
import uuid
from pathlib import Path

PathLike = str | os.PathLike[str]


def is_stream(path: PathLike) -> bool:
    """A device or a pipe. /dev/stdout is one even while it leads to a file, which the shell has opened."""
    target = Path(path)
    is_descriptor = target.is_relative_to("/dev/fd") or target.parent == Path("/dev")
    return target.exists() and not target.is_dir() and (is_descriptor or not target.is_file())


def write_atomically(path: PathLike, content: bytes) -> None:
    """Afterwards the file holds its old content or all of the new."""
    if is_stream(path):
        with open(path, "ab") as file:
            file.write(content)
        return
    target = Path(path).resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def check_writable(path: PathLike) -> None:
    """Fail now, rather than after a long run."""
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    if not is_stream(path):
        try:
            tempfile.TemporaryFile(dir=target.parent).close()
        except OSError as error:
            raise OSError(f"Cannot write {path}: {error.strerror} ({target.parent}).") from None
