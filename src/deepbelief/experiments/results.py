"""A study's trials as tidy tables, with their statistics."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from deepbelief.data.dataset import Dataset
from deepbelief.experiments.trial import Trial


class Exhibit(NamedTuple):
    """A table or figure of a report. `name` is its file's stem."""

    name: str
    caption: str
    content: pd.DataFrame | Figure


@dataclass
class Results:
    settings: dict[str, Any]
    raw_trials: list[Trial]
    held_out: Dataset
    exhibits: list[Exhibit] = field(default_factory=list)  # those particular to this study
    label_counts: dict[str, tuple[str, int]] = field(default_factory=dict)  # a method's trainer, and its labels

    @property
    def methods(self) -> list[str]:
        return list(self.settings["methods"])

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row for each method and seed, with its final figures."""
        return pd.DataFrame({"method": t["method"], "seed": t["seed"]} | t["figures"] for t in self.raw_trials)

    @cached_property
    def by_labels(self) -> pd.DataFrame:
        """The summary of the test error, with columns for the `trainer` and its number of `labels`."""
        counts = pd.DataFrame.from_dict(self.label_counts, "index", columns=["trainer", "labels"])
        return self.summary[self.summary["metric"].isin(["test_error", "test_rmse"])].join(counts, "method", "inner")

    def _reference(self, method: str) -> str:
        """The first method with as many labels."""
        counts = {name: count for name, (_, count) in self.label_counts.items()}
        return next(name for name in self.methods if counts.get(name) == counts.get(method))

    @cached_property
    def curves(self) -> pd.DataFrame:
        """One row for each epoch of each trial."""
        return pd.DataFrame(
            {"method": t["method"], "seed": t["seed"]} | r for t in self.raw_trials for r in t["history"]
        )

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Each metric's mean and 95% interval, and the p-value of a paired t-test against the first method."""
        rows = []
        for metric in self.trials.columns[2:]:
            table = self.trials.pivot(index="seed", columns="method", values=metric)
            for method in self.methods:
                values = table[method].dropna()
                if len(values):
                    half_width = stats.t.ppf(0.975, len(values) - 1) * values.sem() if len(values) > 1 else np.nan
                    row = {"method": method, "metric": metric, "trials": len(values), "mean": values.mean()}
                    spread = {"std": values.std(), "ci95": half_width}
                    rows.append(row | spread | {"p_value": _paired_p(table[method], table[self._reference(method)])})
        return pd.DataFrame(rows)

    @property
    def headline_metrics(self) -> list[str]:
        wanted = (
            "mean_field_test_layer_1",
            "stack_test",
            "test_error",
            "test_rmse",
            "pretrain_seconds",
            "finetune_seconds",
        )
        return [metric for metric in wanted if metric in self.trials]

    def pictures(self, kind: str) -> dict[str, np.ndarray]:
        """From each method's first trial."""
        return {t["method"]: np.array(t["pictures"][kind]) for t in self.raw_trials if kind in t["pictures"]}


def _paired_p(values: pd.Series, reference: pd.Series) -> float:
    if len(values) < 2 or not (values - reference).fillna(0).any():
        return np.nan
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # identical differences
        return float(stats.ttest_rel(values, reference).pvalue)
