"""One trial: fit one estimator with one seed, and measure it as it goes."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import psutil
import torch
from sklearn.base import clone

from deepbelief.data.dataset import Dataset
from deepbelief.engine.rows import fixed_sample
from deepbelief.experiments.outcomes import prediction_outcome

Key = tuple[str, int]  # a trial's method and seed
Trial = dict[str, Any]  # plain JSON data
_CURVE_ROWS, _PICTURES = 2000, 24


@contextmanager
def _threads(count: int) -> Iterator[None]:
    """The thread count decides the order of sums, so a study fixes it to get the same results from any worker."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _memory_samples() -> Iterator[list[int]]:
    process, is_done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch() -> None:
        while not is_done.wait(0.05):
            samples.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield samples
    finally:
        is_done.set()


class _Observer:
    """Curves are measured on up to 2,000 training and held-out rows, and final figures on all held-out rows."""

    def __init__(self, data: Dataset, held_out: Dataset) -> None:
        self.data, self.held_out, self.stack = data, held_out, None
        self.samples = {name: part.rows(fixed_sample(len(part), _CURVE_ROWS)) for name, part in self.parts.items()}

    @property
    def parts(self) -> dict[str, Dataset]:
        return {"train": self.data, "test": self.held_out}

    def __call__(self, stage: str, model: Any) -> dict[str, float]:
        if stage != "pretrain":
            parts = self.parts if stage == "member" else {"train": self.samples["train"], "test": self.held_out}
            return _prediction_errors(model, parts)
        self.stack = model
        figures = {"stack_test": float(model.reconstruction_error(self.samples["test"].X).mean())}
        for name, part in self.samples.items():
            figures[f"mean_field_{name}"] = float(model.layer_errors(part.X)[-1])
            figures[f"sampled_{name}"] = float(model.layer_errors(part.X, sampled=True)[-1])
        return figures

    def stack_figures(self) -> dict[str, float]:
        if self.stack is None:
            return {}
        figures = {"stack_test": float(self.stack.reconstruction_error(self.held_out.X).mean())}
        for kind in ("mean_field", "sampled"):
            for number, error in enumerate(self.stack.layer_errors(self.held_out.X, sampled=kind == "sampled"), 1):
                figures[f"{kind}_test_layer_{number}"] = float(error)
        return figures

    def pictures(self, model: Any) -> dict[str, list]:
        arrays, is_committee = {}, hasattr(model, "estimators_")
        if self.stack is not None and self.data.image_shape is not None:
            pretrained = self.stack.layers_[0].weights
            arrays["filters"] = self._filters([pretrained])
            arrays["reconstructions"] = self.stack.reconstruct(self.held_out.X[:_PICTURES])
            if is_committee:
                members = [model.estimators_[index].weights[0] for index in (0, -1)]
                arrays["member_filters"] = self._filters([pretrained, *members])
        if is_committee:
            heaviest = np.argsort(-model.sample_weights_[-1], kind="stable")[:_PICTURES]
            arrays["row_weights"] = model.sample_weights_[:, heaviest] * len(self.data)
        return {name: rows.astype(float).round(4).tolist() for name, rows in arrays.items()}

    def _filters(self, matrices: list[torch.Tensor]) -> np.ndarray:
        """The same first few hidden units of each weight matrix."""
        n_units, n_pixels = _PICTURES // len(matrices), self.data.X.shape[1]
        return np.vstack([weights.T[:n_units, :n_pixels].cpu().numpy() for weights in matrices])


def _prediction_errors(model: Any, parts: dict[str, Dataset]) -> dict[str, float]:
    metric = "error" if hasattr(model, "classes_") else "rmse"
    return {f"{name}_{metric}": prediction_outcome(model, part).error for name, part in parts.items()}


def few_labels(data: Dataset, n_labels: int, seed: int) -> tuple[Dataset, Dataset]:
    """Random rows in the classes' shares, with at least one of each, and the others. Fewer are among more."""
    order = np.random.default_rng(seed).permutation(len(data))
    classes = np.zeros(len(data)) if data.is_regression else pd.factorize(np.asarray(data.y).ravel())[0]
    by_class = pd.Series(order).groupby(classes[order])
    order = order[np.argsort((by_class.cumcount() / by_class.transform("size")).to_numpy(), kind="stable")]
    return data.rows(np.sort(order[:n_labels])), data.rows(np.sort(order[n_labels:]))


def run_trial(
    method: str,
    template: Any,
    seed: int,
    data: Dataset,
    n_threads: int,
    keeps_pictures: bool,
    n_labels: int | None = None,
    seconds: float | None = None,
) -> Trial:
    """With `seconds`, fine-tuning gets the epochs that bring the whole training to about that time."""
    assert data.test is not None
    held_out, options = data.test, {}
    if n_labels is not None and n_labels < len(data):
        data, others = few_labels(data, n_labels, seed)
        options["X_unlabeled"] = others.X
    observer, model = _Observer(data, held_out), clone(template).set_params(random_state=seed)
    with _threads(n_threads), _memory_samples() as memory:
        if seconds is not None:
            probe = _seconds(clone(model).set_params(finetune_epochs=1).fit(data.X, data.y, **options).history_)
            n_epochs = round((seconds - probe["pretrain_seconds"]) / probe["finetune_seconds"])
            model.set_params(finetune_epochs=max(n_epochs, 1))
        model.fit(data.X, data.y, monitor=observer, **options)
        figures = observer.stack_figures()
        if hasattr(model, "predict"):
            figures |= _prediction_errors(model, observer.parts)
            start = time.perf_counter()
            model.predict(held_out.X)
            figures["predict_seconds"] = time.perf_counter() - start
        pictures = observer.pictures(model) if keeps_pictures else {}
        if hasattr(model, "estimators_"):
            first, last = (model.estimators_[index].weights[0] for index in (0, -1))
            figures["member_filter_cosine"] = float(torch.cosine_similarity(first, last, dim=0).mean())
    figures |= _seconds(model.history_) | {"peak_memory_mb": max(memory) / 1e6}
    return {"method": method, "seed": seed, "figures": figures, "history": model.history_, "pictures": pictures}


def _seconds(records: list[dict[str, Any]]) -> dict[str, float]:
    stage_ends = [
        r
        for r, following in zip(records, [*records[1:], None], strict=False)
        if not following or following["epoch"] == 1
    ]
    return {
        "pretrain_seconds": sum(r["seconds"] for r in stage_ends if r["stage"] == "pretrain"),
        "finetune_seconds": sum(r["seconds"] for r in stage_ends if r["stage"] != "pretrain"),
    }
