"""The pseudo boosting paper's tables and its Fig. 3, and our own committee beside them."""

import pandas as pd
from matplotlib.figure import Figure

from deepbelief.experiments.results import Exhibit, Results

MEMBERS = 6  # in the committees of Table 1
COMMITTEE, CONTROL, OURS = "PB-DBN {}", "DBN {}, as long as six", "our committee, at equal time"  # methods
_MODELS = ("DBN", "PB-DBN", "control")


def exhibits(results: Results) -> list[Exhibit]:
    means = results.trials.groupby("method").mean()
    last_epochs = results.curves.dropna(subset="weighted_error")
    members = last_epochs.groupby(["method", "member"])[["train_error", "test_error", "seconds"]].mean()
    errors, by_size, times = [], [], []
    prefix = COMMITTEE.format("")
    names = [method.removeprefix(prefix) for method in results.methods if method.startswith(prefix)]
    for name in names:
        (layers, epochs), committee = name.split(", "), COMMITTEE.format(name)
        control = means.reindex([CONTROL.format(name)]).iloc[0]  # empty for a row that has none
        row, stages = {"hidden layers": layers, "epochs": epochs}, members.loc[committee]
        models = dict(zip(_MODELS, (stages.loc[1], stages.loc[MEMBERS], control), strict=True))
        errors.append(row | {f"{m}, {s}": 100 * models[m][f"{s}_error"] for s in ("train", "test") for m in models})
        for split in ("train", "test"):
            by_size.append(row | {"rows": split} | {f"{k:g}": 100 * e for k, e in stages[f"{split}_error"].items()})
        t_rbm, t_tune = means.at[committee, "pretrain_seconds"], stages["seconds"].iloc[:MEMBERS].mean()
        t_c = means.at[committee, "predict_seconds"] * MEMBERS / len(stages)
        seconds = {
            "t_rbm": t_rbm,
            "t_tune": t_tune,
            "t_c": t_c,
            "DBN": t_rbm + stages.at[1, "seconds"],
            "Eq. 9": t_rbm + MEMBERS * t_tune + t_c,
            "Eq. 10": MEMBERS * (t_rbm + t_tune) + t_c,
            "control": control["pretrain_seconds"] + control["finetune_seconds"],
        }
        times.append(row | seconds)
    table_1 = pd.DataFrame(errors)
    return [
        Exhibit("table_1", "Table 1: error in %. The control is one DBN with the epochs of all six members", table_1),
        Exhibit("table_2", "Table 2: error in % by the number of members", pd.DataFrame(by_size)),
        Exhibit("times", "Seconds: the measured terms of Eqs. 9 and 10, and their sums for six", pd.DataFrame(times)),
        Exhibit("equal_time", "Our committee, in the first row's time: error in %", _equal_time(means, names[0])),
        Exhibit("figure_3", "Fig. 3: the errors of Table 1", _figure_3(table_1)),
    ]


def _equal_time(means: pd.DataFrame, name: str) -> pd.DataFrame:
    rows = means.loc[[COMMITTEE.format(name), CONTROL.format(name), OURS]]
    errors = {split: 100 * rows[f"{split}_error"] for split in ("train", "test")}
    return pd.DataFrame({"seconds": rows["pretrain_seconds"] + rows["finetune_seconds"]} | errors).reset_index()


def _figure_3(table: pd.DataFrame) -> Figure:
    networks = table.groupby("hidden layers", sort=False)
    figure = Figure(figsize=(8.5, 3.9), layout="constrained")
    axes = figure.subplots(1, networks.ngroups, sharey=True)
    for ax, (layers, rows) in zip(axes, networks, strict=True):
        for number, model in enumerate(_MODELS):
            for split, style in (("test", "o-"), ("train", ".--")):
                ax.plot(rows["epochs"], rows[f"{model}, {split}"], style, color=f"C{number}", label=f"{model}, {split}")
        ax.set(title=layers, xlabel="epochs of pre-training and of fine-tuning")
        ax.grid(alpha=0.25)
    axes[0].set_ylabel("error, %")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure
