"""A study's folder, which keeps each trial as soon as it ends."""

import hashlib
import warnings
from pathlib import Path
from typing import Any

from deepbelief.engine.checksums import DamagedFile, read_json, read_manifest, write_json
from deepbelief.engine.fingerprint import digest
from deepbelief.experiments.trial import Key, Trial


class TrialStore:
    """More seeds or methods may join a study. Other settings are refused. `found` has the trials that it holds."""

    def __init__(self, folder: Path, settings: dict[str, Any], wanted: list[Key]) -> None:
        self.trials, self.settings, manifest = folder / "trials", settings, folder / "study.json"
        self.trials.mkdir(exist_ok=True)
        if any(self.trials.glob("*.json")) and (earlier := read_manifest(manifest)):
            changed = [name for name in settings if name != "methods" and earlier.get(name) != settings[name]]
            changed += [name for name, now in settings["methods"].items() if earlier["methods"].get(name, now) != now]
            if changed:
                raise ValueError(
                    f"{folder} holds a study with other settings ({', '.join(changed)}). Choose another folder."
                )
            settings = settings | {"methods": earlier["methods"] | settings["methods"]}
        self.found = {key: trial for key in wanted if (trial := self._read(*key))}
        write_json(manifest, settings, indent=1)

    def _path(self, method: str, seed: int) -> Path:
        return self.trials / f"{hashlib.sha256(method.encode()).hexdigest()[:12]}-{seed}.json"

    def _identity(self, method: str, seed: int) -> str:
        """Each trial carries it, so none is taken for another study's even if the manifest is lost."""
        return digest([self.settings | {"methods": self.settings["methods"][method]}, method, seed], [])

    def _read(self, method: str, seed: int) -> Trial | None:
        path = self._path(method, seed)
        if not path.exists():
            return None
        try:
            trial = read_json(path)
        except DamagedFile as error:
            warnings.warn(f"{error} Running that trial again.", stacklevel=2)
            return None
        if trial.pop("identity") != self._identity(method, seed):
            raise ValueError(f"{path} is a trial with other settings. Choose another folder, or delete that file.")
        return trial

    def write(self, trial: Trial) -> None:
        key = trial["method"], trial["seed"]
        write_json(self._path(*key), {"identity": self._identity(*key)} | trial)
