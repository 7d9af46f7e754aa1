"""Writing files so that a crash, a full disk or another run never damages what is already there."""

import errno
import hashlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import filelock

PathLike = str | os.PathLike[str]


def is_stream(path: PathLike) -> bool:
    """A device or a pipe. /dev/stdout is one even while it leads to a file, which the shell has opened."""
    target = Path(path)
    is_descriptor = target.is_relative_to("/dev/fd") or target.parent == Path("/dev")
    return target.exists() and not target.is_dir() and (is_descriptor or not target.is_file())


def write_atomically(path: PathLike, content: bytes | IO[bytes]) -> None:
    """Afterwards the file holds its old content or all of the new."""
    if is_stream(path):
        with open(path, "ab") as file:
            _put(content, file)
        return
    target = Path(path).resolve()
    # The name follows from the target's, so the next write takes over whatever a killed one left.
    partial = target.with_name(f".{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}.partial")
    try:
        if not target.parent.exists():  # the lock would create it
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        with _lock(partial.with_suffix(".lock"), waits=True):
            _write_through(partial, target, content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _put(content: bytes | IO[bytes], file: IO[bytes]) -> None:
    shutil.copyfileobj(io.BytesIO(content) if isinstance(content, bytes) else content, file)


def _write_through(partial: Path, target: Path, content: bytes | IO[bytes]) -> None:
    partial.unlink(missing_ok=True)
    try:
        with partial.open("xb") as file:
            _put(content, file)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _lock(path: Path, waits: bool) -> Iterator[None]:
    """The system frees it when its process dies, so the file alone blocks nobody."""
    with filelock.FileLock(path, blocking=waits):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot remove an open file, and there filelock does so on release
                path.unlink()


@contextmanager
def reserved(folder: PathLike) -> Iterator[None]:
    """Keep every other run out of a folder. One that is made for this, and stays empty, goes again."""
    folder = Path(folder)
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"Cannot write into {folder}: it is not a folder.")
    is_new = not folder.exists()
    try:
        with ExitStack() as held:
            try:
                held.enter_context(_lock(folder / ".lock", waits=False))
            except filelock.Timeout:
                raise BlockingIOError(
                    f"{folder} is in use by another run, which is still running. "
                    "Wait for it, stop it, or choose another output."
                ) from None
            except OSError as error:
                raise OSError(f"Cannot write into {folder}: {error.strerror}.") from None
            yield
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()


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
