"""The command line. `app` declares it and imports nothing heavy; the other modules do the work."""

import io
import os
import sys
import warnings


def _one_line(prefix: str, message: object) -> None:
    text = "".join(character if character.isprintable() else " " for character in str(message))
    print(prefix, " ".join(text.split()), file=sys.stderr)


def main() -> None:
    from deepbelief.cli.app import app

    for stream in sys.stdout, sys.stderr:  # a label that the console cannot show must not end a run
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: _one_line("note:", message)
    try:
        app(prog_name="deepbelief")
    except (ValueError, OSError, FloatingPointError, MemoryError, ImportError) as error:
        if os.environ.get("DEEPBELIEF_TRACEBACK"):
            raise
        _one_line("error:", str(error) or type(error).__name__)
        sys.exit(1)
