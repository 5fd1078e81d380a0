"""extract: audio shards to latent shards, every link in one forward pass."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from latentlink.devices import CPU, Pace, Placement, resolve
from latentlink.experiment import Experiment
from latentlink.manifest import key_of
from latentlink.memory import release_memory
from latentlink.records.audio import AudioStore, read_clip
from latentlink.records.caching import start_reading
from latentlink.records.latents import LatentManifest, latent_writers
from latentlink.records.shards import Location, Receipt, leftovers, shard_name
from latentlink.records.space import in_units, require_space
from latentlink.tasks import for_writing, local_workers, locked, log, run_tasks, stop_if_abandoned

if TYPE_CHECKING:
    from latentlink.host.forward import Forward

SPLITS = ("train", "valid")
SHARD_BYTES = 192 << 20  # Over all tensors.
WORTH_TIMING_S = 5
BYTES_PER_S, MULTIPLY_ADDS_PER_S = 3e8, 3e10  # Of a typical core.
BATCH_BYTES = {"cpu": (4 << 20, 16 << 20), "gpu": (64 << 20, 256 << 20)}


@dataclass(frozen=True)
class Piece:
    """The clips behind one shard of each tensor."""

    number: int
    split: str
    file: str
    clips: list[Location]


def extract(experiment: Experiment) -> None:
    settings, info = experiment.config.extract, experiment.info
    if settings.on_the_fly:
        log.info("extract: nothing is stored; training draws latents from the model")
        return
    pieces_per_clip = max(1, experiment.config.data.segment_samples // info.example_samples)
    clip_bytes = experiment.example_bytes * pieces_per_clip
    with locked(experiment.config.data.records):
        pieces = [
            piece
            for split in SPLITS
            for piece in _pieces(split, experiment.audio(split), SHARD_BYTES // clip_bytes or 1)
        ]
        extractor = Extractor(experiment)
        receipts = {
            path: Receipt.of_whole(path) for piece in pieces for path in extractor.paths(piece)
        }
        missing = [piece for piece in pieces if not all(map(receipts.get, extractor.paths(piece)))]
        if missing:
            needed = clip_bytes * sum(len(piece.clips) for piece in missing)
            _make_room(experiment, set(receipts), needed)
            run = experiment.config.run
            timed = _worth_timing(experiment, clip_bytes, sum(len(at.clips) for at in pieces))
            choose = partial(extractor.choose_pace, missing[0].clips[0], timed)
            [pace] = run_tasks([choose], run, "timing", "model", most_workers=1)
            tasks = [partial(extractor.write, piece, pace) for piece in missing]
            results = run_tasks(tasks, for_writing(run), "extract", "shard")
            for piece, (written, _) in zip(missing, results, strict=True):
                receipts |= zip(extractor.paths(piece), written, strict=True)
            used = ", ".join(sorted({device for _, device in results}))
            how = f"{used}{' with XLA' if pace.xla else ''}"
            log.info(
                "extract: wrote %s for %d tensors on %s", in_units(needed), len(info.stored), how
            )
        else:
            log.info("extract: up to date")
        for name in info.stored:
            for split in SPLITS:
                folder = experiment.latent_folder(name, split)
                own = [found for path, found in receipts.items() if found and path.parent == folder]
                LatentManifest.gather(name, settings.dtype, own).publish(folder)


def _pieces(split: str, audio: AudioStore, most_clips: int) -> list[Piece]:
    pieces: list[Piece] = []
    first = 0
    for shard in audio.manifest.shards:
        for start in range(0, shard.records, most_clips):
            end = min(start + most_clips, shard.records)
            file = shard_name(len(pieces), key_of(shard.checksum, start, end))
            clips = [audio.index[first + number] for number in range(start, end)]
            pieces.append(Piece(len(pieces), split, file, clips))
        first += shard.records
    return pieces


def _worth_timing(experiment: Experiment, clip_bytes: int, clips: int) -> bool:
    """By an estimate rather than a clock, so that a small job always gives the same bits."""
    work = sum(experiment.info.multiply_adds_per_s.values()) * experiment.config.data.duration
    return clips * (clip_bytes / BYTES_PER_S + work / MULTIPLY_ADDS_PER_S) >= WORTH_TIMING_S


def _make_room(experiment: Experiment, wanted: set[Path], needed: int) -> None:
    """Latents of audio that has changed can never be read again, so they go first."""
    names = {path.name for path in wanted}
    for folder in {path.parent for path in wanted}:
        for path in leftovers(folder, names):
            path.unlink(missing_ok=True)
    require_space(
        experiment.latent_root,
        needed,
        "Set extract.on_the_fly = true to train straight from the model with nothing stored, or "
        'extract.dtype = "float16" to halve them. `latentlink clean` frees stale ones.',
    )


class Extractor:
    """The part that runs on a worker, which is where devices are looked for."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._settings = experiment.config.extract
        self._placements: dict[int, Placement] = {}

    def paths(self, piece: Piece) -> list[Path]:
        return [folder / piece.file for folder in self._folders[piece.split]]

    @cached_property
    def _folders(self) -> dict[str, list[Path]]:
        names, folder = self._experiment.info.stored, self._experiment.latent_folder
        return {split: [folder(name, split) for name in names] for split in SPLITS}

    def choose_pace(self, clip: Location, timed: bool) -> Pace:
        settings, path = self._settings, self._experiment.latent_root / "pace.json"
        pace = Pace.find(path)
        if pace is None:
            pace = self._fastest(clip, timed)
            pace.write(path)
        xla = not settings.exact and (pace.xla if settings.xla is None else settings.xla)
        return Pace(xla=xla, batch_size=settings.batch_size or pace.batch_size)

    def _fastest(self, clip: Location, timed: bool) -> Pace:
        from latentlink.host.speed import fastest, seconds_per_call  # Imports TensorFlow.

        experiment = self._experiment
        device = resolve(experiment.device("extract"))[0]
        budgets = BATCH_BYTES["cpu" if device == CPU else "gpu"]
        sizes = sorted({max(1, min(64, budget // experiment.example_bytes)) for budget in budgets})
        if not timed:
            return Pace(xla=False, batch_size=sizes[0])
        example = experiment.examples(read_clip(clip).noisy[None])[:1]
        calls = {
            Pace(xla=xla, batch_size=size): partial(
                self._forward(device, xla), example.repeat(size, 0), device
            )
            for xla in ([False] if self._settings.exact else [False, True])
            # A larger batch spreads each operation's overhead, which XLA has none of on a CPU.
            for size in (sizes[:1] if xla and device == CPU else sizes)
        }
        seconds = seconds_per_call(calls, local_workers(experiment.config.run))
        release_memory()
        return fastest({pace: taken / pace.batch_size for pace, taken in seconds.items()})

    def _forward(self, device: str, xla: bool) -> "Forward":
        forward = self._experiment.host((device,)).forward(self._settings.dtype)
        return forward.under_xla if xla else forward

    def write(self, piece: Piece, pace: Pace) -> tuple[list[Receipt], str]:
        experiment = self._experiment
        chosen = Placement.choose(experiment.device("extract"), pace.batch_size)
        placement = self._placements.setdefault(pace.batch_size, chosen)

        def attempt() -> tuple[list[Receipt], str]:
            device = placement.devices[piece.number % len(placement.devices)]
            size, forward = placement.batch_size, self._forward(device, pace.xla)
            paths = dict(zip(experiment.info.stored, self.paths(piece), strict=True))
            for clip in piece.clips:
                start_reading(clip.path, clip.offset, clip.size)
            with latent_writers(paths) as writers:
                for first in range(0, len(piece.clips), size):
                    clips = piece.clips[first : first + size]
                    audio = experiment.examples(np.stack([read_clip(at).noisy for at in clips]))
                    # XLA compiles for every batch size, so a short batch goes one by one.
                    step = 1 if pace.xla and len(audio) % size else size
                    for start in range(0, len(audio), step):
                        stop_if_abandoned()
                        for name, stored in forward(audio[start : start + step], device).items():
                            writers[name].add(*stored)
            return [writer.receipt for writer in writers.values()], device.removeprefix("/device:")

        return placement.attempt(attempt)
