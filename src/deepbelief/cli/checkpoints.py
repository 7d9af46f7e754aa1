"""The folder in which `deepbelief train` keeps its work until the model is saved."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from deepbelief.cli.output import say
from deepbelief.engine.checkpoint import holds_checkpoints
from deepbelief.engine.ranks import Ranks
from deepbelief.files import reserved

_FITS = ("test", "final")  # each has a folder within


@contextmanager
def checkpoint_folder(output: Path, resume: bool, restart: bool, ranks: Ranks) -> Iterator[Path]:
    """Its lock stands for the output's. It outlives a run that is stopped or cannot write its model, and no other."""
    folder = output.with_name(output.name + ".checkpoint")
    with ranks.held_by_leader(_kept_until_saved(folder, resume, restart)):
        yield folder


@contextmanager
def _kept_until_saved(folder: Path, resume: bool, restart: bool) -> Iterator[None]:
    def discard() -> None:
        for fit in _FITS:
            shutil.rmtree(folder / fit, ignore_errors=True)

    with reserved(folder):
        has_work = any(holds_checkpoints(folder / fit) for fit in _FITS)
        if has_work and not (resume or restart):
            raise ValueError(
                f"{folder} holds an interrupted run. Add --resume to go on with it, or --restart to discard it."
            )
        if not (has_work and resume):
            discard()
        try:
            yield
        except (ValueError, FloatingPointError):
            if not (has_work and resume):
                discard()
            raise
        except (KeyboardInterrupt, SystemExit):
            say("Interrupted. Run the same command with --resume to go on.", to_errors=True)
            raise
        discard()
    with suppress(OSError):
        folder.rmdir()
