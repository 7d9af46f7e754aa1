"""Where trials run: in this process, in joblib's workers or on a Dask cluster."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import cache
from typing import Any

import joblib
import psutil

from deepbelief.data.dataset import Dataset
from deepbelief.experiments.trial import Trial

Job = Callable[[Dataset], Trial]


@dataclass(frozen=True)
class Workers:
    n_jobs: int = -1
    scheduler: str | None = None
    verbose: bool = False

    def results(self, jobs: list[Job], data: Dataset) -> Generator[Trial, None, None]:
        """In the order in which they end. Closing the generator stops the rest."""
        if self.scheduler is None:
            parallel = joblib.Parallel(
                self.n_jobs if len(jobs) > 1 else 1, return_as="generator_unordered", batch_size=1
            )
            yield from parallel(joblib.delayed(_run_for)(os.getpid(), job, data) for job in jobs)
            return
        try:
            from distributed import Client, as_completed
        except ImportError:
            raise ImportError("A scheduler needs Dask: install deepbelief with its 'dask' extra.") from None
        with Client(self.scheduler, set_as_default=False) as client:
            # As a task's result, and not scattered, the data survives the loss of the worker that holds it.
            shared = client.submit(_Parcel(data), pure=False)
            futures = [client.submit(_run_parcel, _Parcel(job), shared, pure=False) for job in jobs]
            for future in as_completed(futures, loop=client.loop):
                yield future.result()


def _run_for(owner: int, job: Job, data: Dataset) -> Trial:
    starter = multiprocessing.parent_process()
    if starter is not None and starter.pid == owner:
        _end_with(owner)
    return job(data)


@cache
def _end_with(parent: int) -> None:
    """A parent that is killed cannot stop its workers, so each watches for that itself."""

    def watch() -> None:
        while getattr(psutil.Process().parent(), "pid", None) == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _Parcel:
    """Hides its content from Dask, which would take dataclasses and tuples apart."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def __call__(self) -> "_Parcel":
        return self


def _run_parcel(job: _Parcel, data: _Parcel) -> Trial:
    return job.content(data.content)
