"""The command line. `app` declares it and imports nothing heavy; the other modules do the work."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


def _one_line(prefix: str, message: object) -> None:
    text = "".join(character if character.isprintable() else " " for character in str(message))
    print(prefix, " ".join(text.split()), file=sys.stderr)


@contextmanager
def _orderly_stops() -> Iterator[None]:
    """A request to stop unwinds as Ctrl-C does, which ends workers and removes half-written files."""
    requests = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    fatal = [number for number in requests if signal.getsignal(number) == signal.SIG_DFL]  # nohup ignores SIGHUP
    for number in fatal:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _spare_full_collections() -> None:
    """Walking the libraries' objects for garbage, as they load and again at exit, is a fifth of a short command.

    Young garbage is collected as usual. The imports bring about 70 rounds of that, so 1,000 outlast them.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)


def main() -> None:
    from deepbelief.cli.app import app

    _spare_full_collections()
    for stream in sys.stdout, sys.stderr:  # a label that the console cannot show must not end a run
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: _one_line("note:", message)
    try:
        with _orderly_stops():
            app(prog_name="deepbelief")
    except (ValueError, OSError, FloatingPointError, MemoryError, ImportError) as error:
        if os.environ.get("DEEPBELIEF_TRACEBACK"):
            raise
        _one_line("error:", str(error) or type(error).__name__)
        sys.exit(1)
