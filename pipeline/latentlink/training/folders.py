"""A training's output folder. What was trained before is moved aside, never overwritten."""

import time
from pathlib import Path

from latentlink.experiment import Experiment
from latentlink.manifest import MANIFEST, PARTIAL, Outputs
from latentlink.tasks import log

CHECKPOINTS = ".checkpoints"


class TrainingFolder:
    def __init__(self, experiment: Experiment, path: Path, key: str) -> None:
        self.path, self.key = path, key
        self._run = experiment.folder
        self._checkpoints = path / CHECKPOINTS / key

    @property
    def fresh(self) -> bool:
        return Outputs.fresh(self.path, self.key)

    def checkpoint(self, name: str) -> Path:
        return self._checkpoints / f"{name}.npz"

    def begin(self) -> None:
        """Keeps the folder only if this very training was interrupted in it."""
        interrupted = self._checkpoints.is_dir() and not (self.path / MANIFEST).exists()
        if not interrupted and self.path.is_dir() and any(self.path.iterdir()):
            stem = self._run / "replaced" / f"{self.path.name}-{time.strftime('%Y%m%d-%H%M%S')}"
            names = (stem.with_name(f"{stem.name}-{number}") for number in range(1_000_000))
            aside = next(name for name in names if not name.exists())
            aside.parent.mkdir(exist_ok=True)
            self.path.rename(aside)
            log.info("train: the earlier %s is stale, and is kept in %s", self.path.name, aside)
        self._checkpoints.mkdir(parents=True, exist_ok=True)

    def seal(self, files: list[Path]) -> None:
        Outputs.seal(self.path, self.key, files)
        spent = [path for path in self.path.rglob(".*") if PARTIAL.fullmatch(path.name)]
        for path in (*spent, *self._checkpoints.glob("*.npz")):
            path.unlink()
        self._checkpoints.rmdir()
        self._checkpoints.parent.rmdir()
