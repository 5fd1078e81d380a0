"""Finds and frees what latentlink made and the config no longer uses."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from latentlink.audio.corpus import SPLITS
from latentlink.experiment import Experiment
from latentlink.manifest import MANIFEST, PARTIAL, Outputs
from latentlink.records.audio import AudioManifest
from latentlink.records.shards import leftovers
from latentlink.records.space import in_units
from latentlink.scoring.scoresheet import scenes_key
from latentlink.tasks import locked
from latentlink.training.folders import CHECKPOINTS


@dataclass(frozen=True)
class Stale:
    folder: Path
    what: str
    files: list[Path]
    trained: bool = False

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.files)

    def free(self) -> None:
        """Anything else in the folder is the user's, and stays."""
        for path in self.files:
            path.unlink(missing_ok=True)
        for path in sorted([self.folder, *self.folder.rglob("*")], reverse=True):
            with suppress(OSError):
                path.rmdir()


def clean(experiment: Experiment, dry_run: bool, trained: bool) -> Iterator[str]:
    """Yields a line for each stale thing. Only what can be made again is freed unasked."""
    freed = 0
    with experiment.writing(), locked(experiment.config.data.records):
        for stale in _find_stale(experiment):
            size, kept = stale.size, stale.trained and not trained
            verb = "kept (--trained deletes it)" if kept else "stale" if dry_run else "freed"
            if not (kept or dry_run):
                stale.free()
                freed += size
            yield f"{verb}: {stale.folder}, {in_units(size)}: {stale.what}"
    yield f"{in_units(freed)} freed" if freed else "nothing was deleted"


def _find_stale(experiment: Experiment) -> list[Stale]:
    run, found = experiment.folder, []
    present = [split for split in SPLITS if (experiment.audio_folder(split) / MANIFEST).exists()]
    for folder in map(experiment.audio_folder, SPLITS):
        manifest = AudioManifest.find(folder / MANIFEST)
        wanted = {shard.file for shard in manifest.shards} if manifest else set()
        found.append(Stale(folder, "audio shards in no manifest", leftovers(folder, wanted)))
    for root in sorted(experiment.latent_root.parent.glob("[0-9a-f]" * 16)):
        if root != experiment.latent_root:
            shards = [path for folder in root.glob("*/*") for path in leftovers(folder, set())]
            files = [*shards, *root.glob(f"*/*/{MANIFEST}"), *root.glob("pace.json")]
            found.append(Stale(root, "latents of another model or precision", files))
    current = {scenes_key(experiment, split) for split in present}
    for folder in sorted((run / "scores").glob("[0-9a-f]" * 16)):
        if folder.name not in current:
            found.append(
                Stale(folder, "scores of another model or data", list(folder.glob("[0-9]*.json")))
            )
    partial = [path for path in run.rglob(".*") if PARTIAL.fullmatch(path.name)]
    found.append(Stale(run / "cache", "unfinished files", partial))
    for folder in sorted([*run.glob("replaced/*"), *run.glob("sweep/*/replaced/*")]):
        found.append(Stale(folder, "replaced training", _made_in(folder), trained=True))
    return [stale for stale in found if stale.files]


def _made_in(folder: Path) -> list[Path]:
    manifest = Outputs.find(folder / MANIFEST)
    names = {MANIFEST, *manifest.files} if manifest else set()
    return [
        path
        for path in folder.rglob("*")
        if path.is_file()
        and (path.relative_to(folder).as_posix() in names or CHECKPOINTS in path.parts)
    ]
