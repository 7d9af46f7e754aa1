"""Running trials, here or on a Dask cluster, and keeping each in a folder as soon as it ends."""

import hashlib
import json
import platform
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from deepbelief.columns.table import ParsedTable
from deepbelief.data.dataset import Dataset
from deepbelief.engine.fingerprint import describe, digest
from deepbelief.engine.progress import ProgressBar
from deepbelief.experiments.results import Results
from deepbelief.experiments.trial import Trial, run_trial
from deepbelief.files import PathLike, write_atomically


@dataclass(frozen=True)
class Workers:
    n_jobs: int = -1
    scheduler: str | None = None
    verbose: bool = False


@dataclass(frozen=True)
class Study:
    """`methods` are unfitted estimators by name. The first is the one that the others are tested against."""

    title: str
    methods: dict[str, Any]
    data: Dataset
    seeds: range
    n_threads: int = 1
    label_counts: dict[str, tuple[str, int]] = field(default_factory=dict)  # a method's trainer, and its labels

    def run(self, folder: PathLike | None, workers: Workers) -> Results:
        """Run the trials that the folder does not hold yet. More seeds or methods may be added to a study."""
        if self.data.test is None:
            raise ValueError("A study needs held-out rows, and there are too few rows to hold any out.")
        settings = self._settings()
        store = None if folder is None else _Store(Path(folder), settings)
        wanted = [(method, seed) for seed in self.seeds for method in self.methods]
        done = {key: trial for key in wanted if store and (trial := store.read(*key))}
        with ProgressBar("trials", workers.verbose) as bar:
            bar.advance_to(len(done) / len(wanted))
            for trial in self._results([key for key in wanted if key not in done], workers):
                done[trial["method"], trial["seed"]] = trial
                if store:
                    store.write(trial)
                bar.advance_to(len(done) / len(wanted))
        run = {"title": self.title, "seeds": list(self.seeds), "versions": _versions()}
        return Results(run | settings, [done[key] for key in wanted], self.data.test, label_counts=self.label_counts)

    def _settings(self) -> dict[str, Any]:
        parts = [self.data, self.data.test]
        arrays = [_hashable(values) for part in parts if part for values in (part.X, part.y)]
        return {
            "data": {"rows": [len(part) for part in parts if part], "sha256": digest(None, arrays)},
            "threads": self.n_threads,
            "deepbelief": version("deepbelief"),
            "methods": describe(self.methods),
        }

    def _results(self, keys: list[tuple[str, int]], workers: Workers) -> Iterator[Trial]:
        def arguments(method: str, seed: int, data: Any) -> tuple[Any, ...]:
            n_labels = self.label_counts[method][1] if self.label_counts else None
            return method, self.methods[method], seed, data, self.n_threads, seed == self.seeds[0], n_labels

        data = replace(self.data, table=None)
        if workers.scheduler is None:
            parallel = joblib.Parallel(
                workers.n_jobs if len(keys) > 1 else 1, return_as="generator_unordered", batch_size=1
            )
            yield from parallel(joblib.delayed(run_trial)(*arguments(*key, data)) for key in keys)
            return
        try:
            from distributed import Client, as_completed
        except ImportError:
            raise ImportError("A scheduler needs Dask: install deepbelief with its 'dask' extra.") from None
        with Client(workers.scheduler, set_as_default=False) as client:
            # As a task's result, and not scattered, the data survives the loss of the worker that holds it.
            shared = client.submit(_Parcel(data), pure=False)
            futures = [client.submit(_run_parcel, _Parcel(arguments(*key, None)), shared, pure=False) for key in keys]
            for future in as_completed(futures, loop=client.loop):
                yield future.result()


class _Parcel:
    """Hides its content from Dask, which would take dataclasses and tuples apart."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def __call__(self) -> "_Parcel":
        return self


def _run_parcel(arguments: _Parcel, data: _Parcel) -> Trial:
    method, template, seed, _, *rest = arguments.content
    return run_trial(method, template, seed, data.content, *rest)


def _hashable(values: Any) -> Any:
    if isinstance(values, ParsedTable):
        return values.values
    if isinstance(values, pd.DataFrame) or (isinstance(values, np.ndarray) and values.dtype == object):
        return pd.util.hash_pandas_object(pd.DataFrame(values), index=False).to_numpy()
    return values


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "numpy", "scikit-learn")}
    return {"python": platform.python_version(), "system": f"{platform.system()} {platform.machine()}"} | libraries


class _Store:
    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        self.trials, manifest = folder / "trials", folder / "study.json"
        self.trials.mkdir(parents=True, exist_ok=True)
        if manifest.exists() and any(self.trials.glob("*.json")):
            earlier = json.loads(manifest.read_bytes())
            changed = [name for name in settings if name != "methods" and earlier.get(name) != settings[name]]
            changed += [name for name, now in settings["methods"].items() if earlier["methods"].get(name, now) != now]
            if changed:
                raise ValueError(
                    f"{folder} holds a study with other settings ({', '.join(changed)}). Choose another folder."
                )
            settings = settings | {"methods": earlier["methods"] | settings["methods"]}
        write_atomically(manifest, json.dumps(settings, indent=1).encode())

    def _path(self, method: str, seed: int) -> Path:
        return self.trials / f"{hashlib.sha256(method.encode()).hexdigest()[:12]}-{seed}.json"

    def read(self, method: str, seed: int) -> Trial | None:
        path = self._path(method, seed)
        return json.loads(path.read_bytes()) if path.exists() else None

    def write(self, trial: Trial) -> None:
        write_atomically(self._path(trial["method"], trial["seed"]), json.dumps(trial).encode())
