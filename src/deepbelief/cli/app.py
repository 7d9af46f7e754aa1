"""Every command and its options. Each imports its work only when it runs, so `--help` answers at once."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from deepbelief import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

Task = StrEnum("Task", "auto classification regression")
Kind = StrEnum("Kind", "auto rbm dbn dbm autoencoder")
Preset = StrEnum("Preset", "fast balanced best")
Sharing = StrEnum("Sharing", "frozen warm none")
Solver = StrEnum("Solver", "adamw cg")
Paper = StrEnum("Paper", {"evolutionary": "evolutionary", "pseudo_boost": "pseudo-boost", "hinton": "hinton"})

Data = Annotated[
    str,
    Argument(
        help="digits, mnist, fashion-mnist, a folder of pictures or IDX files, a text table, "
        "or Parquet, xlsx, ARFF, NumPy or .mat."
    ),
]
Model = Annotated[Path, Argument(help="A model file.")]
TableOut = Annotated[Path | None, Option("--output", "-o", help="The table to write. [default: standard output]")]
Folder = Annotated[Path, Option("--output", "-o", help="The folder for the results. A study found there goes on.")]
Target = Annotated[str | None, Option(help="The column to predict. [default: one named target, label or class]")]
Layers = Annotated[str | None, Option(help="Hidden layer sizes, such as 500,500,2000. [default: from the data]")]
Shrink = Annotated[int | None, Option(min=1, metavar="SIDE", help="Shrink images to SIDE x SIDE pixels.")]
PretrainEpochs = Annotated[int | None, Option(min=0, help="Passes for each layer; 0 is no pre-training.")]
FinetuneEpochs = Annotated[int | None, Option(min=0, help="Passes of fine-tuning.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The random seed.")]
Device = Annotated[str, Option(help="cpu, cuda, mps or auto.")]
Decimal = Annotated[str | None, Option(metavar=".|,", help="The table's decimal mark, where its cells do not show it.")]
Encoding = Annotated[str, Option(help="The table's text encoding.", show_default=False)]
Jobs = Annotated[int, Option(help="Trials to run at once; -1 is one for each core.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run the trials on this Dask scheduler.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress bars.")]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Also write the scores and plots as one page.")]
UTF8 = "utf-8-sig"


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"deepbelief {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Deep Belief Networks, pre-trained by contrastive divergence or by evolution."""


@app.command()
def train(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    target: Target = None,
    task: Annotated[Task, Option(help="What the target is.")] = Task.auto,
    model: Annotated[Kind, Option(help="An unsupervised model. auto is one only if there are no labels.")] = Kind.auto,
    trainer: Annotated[
        str, Option(help="auto, cd, pcd, cmaes, ga, es or gradient; or one a layer, with commas.")
    ] = "auto",
    layers: Layers = None,
    preset: Annotated[Preset | None, Option(help="How much time to spend. [default: balanced]")] = None,
    pretrain_epochs: PretrainEpochs = None,
    finetune_epochs: FinetuneEpochs = None,
    solver: Annotated[Solver | None, Option(help="Of fine-tuning; cg is the papers'. [default: adamw]")] = None,
    boost: Annotated[int | None, Option(min=1, metavar="N", help="Pseudo-boost the committee, in N stages.")] = None,
    sharing: Annotated[Sharing | None, Option(help="What the committee's members share.")] = None,
    setting: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Any parameter of the estimator, such as trainer__k=5."),
    ] = None,
    shrink: Shrink = None,
    convolutional: Annotated[
        bool | None,
        Option(
            "--convolutional/--flat",
            help="[default: convolutional for pictures and for arrays with channels]",
            show_default=False,
        ),
    ] = None,
    time: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Test on the latest rows. [default: a date that the rows are in order of]"),
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Keep the rows of each patient, machine or the like on one side.")
    ] = None,
    shuffle: Annotated[
        bool, Option("--shuffle", help="Test on random rows, even if they are in order of a date.")
    ] = False,
    test: Annotated[str | None, Option(metavar="FILE", help="Test on these rows, and train on all of DATA.")] = None,
    report: Report = None,
    holdout: Annotated[
        float, Option(min=0, max=0.9, help="The share of rows to test on, if DATA has no test split.")
    ] = 0.2,
    refit: Annotated[bool, Option(help="After that test, train again on all rows.")] = True,
    categorical: Annotated[list[str] | None, Option(metavar="COLUMN", help="Read this column as categories.")] = None,
    kind: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=KIND", help="Read this column as a number, category, date, text or identifier."),
    ] = None,
    drop: Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave this column out.")] = None,
    decimal: Decimal = None,
    encoding: Encoding = UTF8,
    resume: Annotated[bool, Option("--resume", help="Go on from an interrupted run's checkpoints.")] = False,
    restart: Annotated[bool, Option("--restart", help="Discard an interrupted run's checkpoints.")] = False,
    seed: Seed = 0,
    device: Device = "cpu",
    quiet: Quiet = False,
) -> None:
    """Train a model, report its quality on held-out rows, and save it."""
    from deepbelief.cli import training
    from deepbelief.data.options import ReadOptions

    if sum((time is not None, group is not None, shuffle)) > 1:
        raise ValueError("Give only one of --time, --group and --shuffle.")
    options = ReadOptions(
        target,
        guess_target=True,
        task=str(task),
        kinds=training.column_kinds(kind or [], categorical or []),
        drop=drop or (),
        decimal=decimal,
        encoding=encoding,
        time=time,
        group=group,
        finds_time=not shuffle,
    )
    settings = training.estimator_settings(
        trainer,
        layers,
        setting or [],
        preset=preset,
        pretrain_epochs=pretrain_epochs,
        finetune_epochs=finetune_epochs,
        solver=solver,
        n_estimators=boost,
        sharing=sharing,
        random_state=seed,
        device=device,
        verbose=not quiet,
    )
    procedure = training.Procedure(shrink, convolutional, test, holdout, refit, report, resume, restart)
    training.train(data, options, output, model, settings, procedure)


@app.command()
def predict(
    model: Model,
    data: Data,
    output: TableOut = None,
    probabilities: Annotated[bool, Option("--probabilities", "--proba", help="Add a column for each class.")] = False,
    interval: Annotated[
        float | None,
        Option(metavar="COVERAGE", help="Add a regressor's bounds that hold this share of true values, such as 0.9."),
    ] = None,
    decimal: Decimal = None,
    encoding: Encoding = UTF8,
    device: Device = "cpu",
) -> None:
    """Predict each row of a table, or of a data set's test split."""
    from deepbelief.cli import applying

    applying.predict(applying.Job(model, data, output, decimal, encoding, device), probabilities, interval)


@app.command()
def evaluate(
    model: Model,
    data: Data,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
    target: Annotated[str | None, Option(help="The column with the true values. [default: as in training]")] = None,
    report: Report = None,
    decimal: Decimal = None,
    encoding: Encoding = UTF8,
    device: Device = "cpu",
) -> None:
    """Measure a model on a table, or on a data set's test split."""
    from deepbelief.cli import applying

    applying.evaluate(applying.Job(model, data, None, decimal, encoding, device), target, as_json, report)


@app.command()
def transform(
    model: Model,
    data: Data,
    output: TableOut = None,
    decimal: Decimal = None,
    encoding: Encoding = UTF8,
    device: Device = "cpu",
) -> None:
    """Write each row's code: its values in the top hidden layer."""
    from deepbelief.cli import applying

    applying.transform(applying.Job(model, data, output, decimal, encoding, device))


@app.command()
def score(
    model: Model,
    data: Data,
    output: TableOut = None,
    likelihood: Annotated[bool, Option("--likelihood", help="Add the log-likelihood, which takes longer.")] = False,
    shares: Annotated[bool, Option("--shares", help="Add each column's share of the anomaly score.")] = False,
    false_alarms: Annotated[
        float | None, Option(metavar="RATE", help="Flag the rows that score above all but this share of normal rows.")
    ] = None,
    normal: Annotated[
        str | None, Option(metavar="DATA", help="Those normal rows. [default: the training rows]")
    ] = None,
    decimal: Decimal = None,
    encoding: Encoding = UTF8,
    device: Device = "cpu",
) -> None:
    """Write each row's anomaly score and reconstruction error."""
    from deepbelief.cli import applying

    applying.score(
        applying.Job(model, data, output, decimal, encoding, device), likelihood, shares, false_alarms, normal
    )


@app.command()
def impute(
    model: Model,
    data: Data,
    output: TableOut = None,
    draws: Annotated[
        int | None, Option(min=1, max=1000, help="Write this many copies, each with its own draw of the missing cells.")
    ] = None,
    seed: Seed = 0,
    decimal: Decimal = None,
    encoding: Encoding = UTF8,
    device: Device = "cpu",
) -> None:
    """Fill the missing cells of a table, and leave the others as they are."""
    from deepbelief.cli import applying

    applying.impute(applying.Job(model, data, output, decimal, encoding, device), draws, seed)


@app.command()
def sample(
    model: Model,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A PNG grid or a table. [default: standard output]")
    ] = None,
    count: Annotated[int, Option("--count", "-n", min=1, max=1_000_000, help="How many samples.")] = 100,
    label: Annotated[str | None, Option(help="Their class, for a DBN trained with --set use_labels=true.")] = None,
    given: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="Draw the other columns given this one.")
    ] = None,
    steps: Annotated[int, Option(min=1, help="Gibbs steps.")] = 300,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Draw rows from an RBM, a DBN or a DBM."""
    from deepbelief.cli import applying

    applying.sample(model, output, count, label, given or [], steps, seed, device)


@app.command()
def inspect(
    model: Model,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also draw the history and filters, as PNG or SVG.")
    ] = None,
) -> None:
    """Show a model's layers, settings and history."""
    from deepbelief.cli import inspecting

    inspecting.inspect(model, output)


@app.command()
def export(model: Model, output: Annotated[Path, Option("--output", "-o", help="The ONNX file to write.")]) -> None:
    """Write a model as ONNX, with its numeric preprocessing."""
    from deepbelief.cli import inspecting

    inspecting.export(model, output)


@app.command()
def compare(
    data: Data,
    output: Folder,
    trainers: Annotated[str, Option(help="The trainers to compare, with commas.")] = "cd,es",
    trials: Annotated[int, Option(min=1, help="Seeds for each trainer.")] = 5,
    layers: Layers = None,
    epochs: Annotated[int | None, Option(min=1, help="Equal passes for each layer. [default: 10]")] = None,
    evaluations: Annotated[int | None, Option(min=1, help="Or equal evaluations for each layer.")] = None,
    seconds: Annotated[float | None, Option(help="Or equal seconds for each layer.")] = None,
    finetune_epochs: FinetuneEpochs = None,
    labels: Annotated[str | None, Option(help="Numbers of labels to try, such as 100,1000. [default: all]")] = None,
    target: Target = None,
    shrink: Shrink = None,
    decimal: Decimal = None,
    encoding: Encoding = UTF8,
    seed: Seed = 0,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    quiet: Quiet = False,
) -> None:
    """Compare trainers over seeded trials, and write tables, plots and a report."""
    from deepbelief.cli import studies
    from deepbelief.data.options import ReadOptions

    studies.compare(
        data,
        ReadOptions(target, guess_target=True, decimal=decimal, encoding=encoding),
        shrink,
        layers,
        labels,
        output,
        trainers=trainers.split(","),
        n_trials=trials,
        epochs=epochs,
        evaluations=evaluations,
        seconds=seconds,
        finetune_epochs=finetune_epochs,
        random_state=seed,
        n_jobs=jobs,
        scheduler=scheduler,
        verbose=not quiet,
    )


@app.command()
def reproduce(
    paper: Annotated[Paper, Argument(help="Which experiment.")],
    output: Folder,
    data: Annotated[str, Option(help="A folder of IDX files, or a named data set.")] = "mnist",
    quick: Annotated[bool, Option("--quick", help="A small form that takes under two minutes.")] = False,
    trials: Annotated[int | None, Option(min=1, help="Seeds for each method. [default: the paper's]")] = None,
    max_epochs: Annotated[
        int | None, Option(min=1, help="Cut the stages, or leave out the rows, that are longer.")
    ] = None,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    quiet: Quiet = False,
) -> None:
    """Run a paper's experiment with its own settings."""
    from deepbelief.cli import studies

    studies.reproduce(str(paper), data, output, quick, trials, max_epochs, jobs, scheduler, not quiet)
