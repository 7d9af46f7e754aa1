"""A folder of checkpoints: one safetensors file for each stage of a fit."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from deepbelief.engine.ranks import Ranks
from deepbelief.files import PathLike, check_writable, write_atomically


class Checkpoints:
    """`identity` is a digest of the data and settings; a folder made for another is refused."""

    def __init__(self, folder: PathLike, identity: str, seed: int, ranks: Ranks) -> None:
        if ranks.size > 1:
            raise ValueError("Checkpoints are not available in a distributed fit.")
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        manifest = self.folder / "run.json"
        check_writable(manifest)
        if not manifest.exists():
            write_atomically(manifest, json.dumps({"identity": identity, "seed": seed}).encode())
        stored = json.loads(manifest.read_bytes())
        if stored.get("identity") != identity:
            raise ValueError(
                f"The checkpoints in {folder} belong to a run with other data or other settings. "
                "Repeat that run exactly, or delete the folder to start afresh."
            )
        self.seed: int = stored["seed"]  # an unseeded run resumes with the seed that it drew

    def _path(self, stage: int) -> Path:
        return self.folder / f"stage-{stage:03d}.safetensors"

    def write(self, stage: int, state: dict[str, Tensor], position: dict[str, Any]) -> None:
        write_atomically(self._path(stage), safetensors.torch.save(state, {"position": json.dumps(position)}))

    def read(self, stage: int) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        if not self._path(stage).exists():
            return None
        try:
            with safetensors.safe_open(self._path(stage), "pt") as file:
                names = file.keys()
                return {name: file.get_tensor(name).clone() for name in names}, json.loads(file.metadata()["position"])
        except safetensors.SafetensorError as error:
            raise ValueError(f"The checkpoint {self._path(stage)} is damaged; delete it to redo that stage.") from error
