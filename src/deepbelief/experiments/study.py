"""A study: seeded trials of several methods on the same data, and their report."""

import platform
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepbelief.columns.table import ParsedTable
from deepbelief.data.dataset import Dataset
from deepbelief.engine.fingerprint import describe, digest
from deepbelief.engine.progress import ProgressBar
from deepbelief.experiments.report import write_report
from deepbelief.experiments.results import Exhibit, Results
from deepbelief.experiments.store import TrialStore
from deepbelief.experiments.trial import Key, Trial, run_trial
from deepbelief.experiments.workers import Job, Workers
from deepbelief.files import PathLike, reserved


@dataclass(frozen=True)
class Study:
    """`methods` are unfitted estimators by name. The first is the one that the others are tested against."""

    title: str
    methods: dict[str, Any]
    data: Dataset
    seeds: range
    n_threads: int = 1
    label_counts: dict[str, tuple[str, int]] = field(default_factory=dict)  # a method's trainer, and its labels
    exhibits: Callable[[Results], list[Exhibit]] | None = None
    timed_by: dict[str, str] = field(default_factory=dict)  # a method, and the one whose training time it gets

    def run(self, folder: PathLike | None, workers: Workers) -> Results:
        """Run the trials that the folder does not hold yet, and write the report there."""
        if folder is None:
            return self._results(None, workers)
        with reserved(folder):
            results = self._results(Path(folder), workers)
            write_report(results, folder)
        return results

    def _results(self, folder: Path | None, workers: Workers) -> Results:
        if self.data.test is None:
            raise ValueError("A study needs held-out rows, and there are too few rows to hold any out.")
        settings = self._settings()
        wanted = [(method, seed) for seed in self.seeds for method in self.methods]
        store = None if folder is None else TrialStore(folder, settings, wanted)
        done = dict(store.found) if store else {}
        trials = self._trials([key for key in wanted if key not in done], done, workers)
        with ProgressBar("trials", workers.verbose) as bar, closing(trials):
            bar.advance_to(len(done) / len(wanted))
            for trial in trials:
                done[trial["method"], trial["seed"]] = trial
                if store:
                    store.write(trial)
                bar.advance_to(len(done) / len(wanted))
        run = {"title": self.title, "seeds": list(self.seeds), "versions": _versions()}
        found = Results(run | settings, [done[key] for key in wanted], self.data.test, label_counts=self.label_counts)
        return replace(found, exhibits=self.exhibits(found)) if self.exhibits else found

    def _settings(self) -> dict[str, Any]:
        parts = [self.data, self.data.test]
        arrays = [_hashable(values) for part in parts if part for values in (part.X, part.y)]
        return {
            "data": {"rows": [len(part) for part in parts if part], "sha256": digest(None, arrays)},
            "threads": self.n_threads,
            "deepbelief": version("deepbelief"),
            "methods": describe(self.methods),
        }

    def _trials(self, keys: list[Key], done: dict[Key, Trial], workers: Workers) -> Generator[Trial, None, None]:
        """Those that get another's time come last, when `done` has that one."""
        for is_timed in False, True:
            if jobs := [self._job(*key, done) for key in keys if (key[0] in self.timed_by) == is_timed]:
                yield from workers.results(jobs, replace(self.data, table=None))

    def _job(self, method: str, seed: int, done: dict[Key, Trial]) -> Job:
        rival = done[self.timed_by[method], seed]["figures"] if method in self.timed_by else None
        return partial(
            run_trial,
            method,
            self.methods[method],
            seed,
            n_threads=self.n_threads,
            keeps_pictures=seed == self.seeds[0],
            n_labels=self.label_counts[method][1] if self.label_counts else None,
            seconds=rival["pretrain_seconds"] + rival["finetune_seconds"] if rival else None,
        )


def _hashable(values: Any) -> Any:
    if isinstance(values, ParsedTable):
        return values.values
    if isinstance(values, pd.DataFrame) or (isinstance(values, np.ndarray) and values.dtype == object):
        return pd.util.hash_pandas_object(pd.DataFrame(values), index=False).to_numpy()
    return values


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "numpy", "scikit-learn")}
    return {"python": platform.python_version(), "system": f"{platform.system()} {platform.machine()}"} | libraries
