"""A folder of checkpoints: the last two of each stage of a fit, as safetensors files."""

import hashlib
import json
import warnings
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from deepbelief.engine.checksums import BLANK, DamagedFile, read_checked, read_manifest, write_checked, write_json
from deepbelief.engine.ranks import Ranks
from deepbelief.files import PathLike, reserved

State = dict[str, Tensor]
Position = dict[str, Any]


def reserved_for_fit(folder: PathLike | None, is_distributed: bool) -> AbstractContextManager[None]:
    """To be held for as long as a fit uses the folder."""
    return Ranks.joined(is_distributed).held_by_leader(reserved(folder)) if folder else nullcontext()


def holds_checkpoints(folder: Path) -> bool:
    return any(folder.glob("stage-*.safetensors"))


class Checkpoints:
    """`identity` is a digest of the data and settings; a folder made for another is refused.

    Each checkpoint names its lineage: a digest of the run, and of the states in which the stages before it ended.
    So if a stage is done again and ends otherwise, as under a budget in seconds, the later ones are done again too.
    In a distributed fit only the leader touches the folder, and one file holds the state of all ranks.
    """

    def __init__(self, folder: PathLike, identity: str, seed: int, ranks: Ranks) -> None:
        self.folder, self.ranks = Path(folder), ranks
        run = {"identity": identity, "number of processes": ranks.size, "version": version("deepbelief")}
        self.seed = ranks.on_leader(lambda: self._claim(run, seed))  # an unseeded run resumes with the seed it drew
        self._lineage = hashlib.sha256(json.dumps([run, self.seed]).encode()).hexdigest()

    def _claim(self, run: dict[str, Any], seed: int) -> int:
        manifest = self.folder / "run.json"
        stored = read_manifest(manifest)
        if stored is None:
            write_json(manifest, run | {"seed": seed})
            return seed
        reasons = [f"another {name} ({stored[name]})" for name in run if stored[name] != run[name]]
        if reasons:
            reason = "other data or other settings" if stored["identity"] != run["identity"] else reasons[0]
            raise ValueError(
                f"The checkpoints in {self.folder} belong to a run with {reason}. "
                "Repeat that run exactly, or delete the folder to start afresh."
            )
        return stored["seed"]

    def _paths(self, stage: int) -> list[Path]:
        """The newer one first."""
        return [self.folder / f"stage-{stage:03d}{age}.safetensors" for age in ("", ".previous")]

    def write(self, stage: int, state: State, position: Position) -> None:
        states = self.ranks.gather_on_leader(state)
        self.ranks.on_leader(lambda: self._write(stage, _merged(states), position))

    def read(self, stage: int) -> tuple[State, Position] | None:
        """This rank's state at the stage's last good checkpoint."""
        saved = self.ranks.on_leader(lambda: self._read(stage))
        return saved and (_of_rank(saved[0], self.ranks.rank), saved[1])

    def _write(self, stage: int, state: State, position: Position) -> None:
        latest, previous = self._paths(stage)
        content = safetensors.torch.save(state, BLANK | {"lineage": self._lineage, "position": json.dumps(position)})
        if latest.exists():
            latest.replace(previous)
        write_checked(latest, content)
        self._note(state, position)

    def _read(self, stage: int) -> tuple[State, Position] | None:
        for path in filter(Path.exists, self._paths(stage)):
            try:
                read_checked(path)
            except DamagedFile as error:
                warnings.warn(f"{error} Going back to the checkpoint before it.", stacklevel=2)
                path.unlink()  # or the next write would keep it in place of the good one
                continue
            with safetensors.safe_open(path, "pt") as file:
                names, notes = file.keys(), file.metadata()
                if notes["lineage"] == self._lineage:
                    state = {name: file.get_tensor(name).clone() for name in names}
                    self._note(state, position := json.loads(notes["position"]))
                    return state, position
        return None

    def _note(self, state: State, position: Position) -> None:
        if position["is_finished"]:
            self._lineage = hashlib.sha256(self._lineage.encode() + safetensors.torch.save(state)).hexdigest()


def _merged(states: list[State]) -> State:
    """The leader's state, and what differs from it on each other rank, such as noise and chains."""
    return {
        f"{rank}/{name}": tensor
        for rank, state in enumerate(states)
        for name, tensor in state.items()
        if rank == 0 or not torch.equal(tensor, states[0][name])
    }


def _of_rank(merged: State, rank: int) -> State:
    names = [name.removeprefix("0/") for name in merged if name.startswith("0/")]
    return {name: merged.get(f"{rank}/{name}", merged[f"0/{name}"]) for name in names}
