"""mix: scenes from folders of speech and noise and a SOFA file."""

import re
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import soxr

from latentlink.audio.corpus import SPLITS
from latentlink.audio.files import AudioFile, files_under
from latentlink.audio.heads import Head
from latentlink.audio.scenes import write_scene
from latentlink.config import Run
from latentlink.errors import LatentlinkError, listing
from latentlink.manifest import write_csv
from latentlink.tasks import log, run_tasks

STAGING = ".latentlink-mixing"
HELD_OUT_SHARE = 0.1
NOISES, TRIES = 2, 20
Speakers = dict[str, list[AudioFile]]


def mix(
    speech: Path,
    noise: Path,
    hrtf: Path,
    out: Path,
    counts: Sequence[int],
    seconds: float,
    rate: int,
    seed: int,
) -> None:
    """`counts` is the number of train, valid and test scenes. They appear once all are whole."""
    for path in (out / name for name in (*SPLITS, "scenes.csv")):
        if path.exists() and (path.is_file() or any(path.iterdir())):
            raise LatentlinkError(f"{path} already exists. Choose another --out.")
    head, noises, speakers = Head.from_sofa(hrtf, rate), _open_all(noise), _speakers(speech)
    names = np.random.default_rng(seed).permutation(sorted(speakers)).tolist()
    held = max(round(HELD_OUT_SHARE * len(names)), 2 if len(names) >= 8 else 1)
    groups = names[2 * held :], names[:held], names[held : 2 * held]
    staging = out / STAGING
    shutil.rmtree(staging, ignore_errors=True)
    tasks = []
    for place, (split, group, count) in enumerate(zip(SPLITS, groups, counts, strict=True)):
        mixer = Mixer(
            {name: speakers[name] for name in group}, noises, head, rate, round(seconds * rate)
        )
        tasks += [
            partial(mixer.write, staging / split / f"S{at:05}", (seed, place, at))
            for at in range(count)
        ]
    rows = run_tasks(tasks, Run(), "mix", "scene")
    write_csv(staging / "scenes.csv", ["split", "scene", "talker", "rival", "snr_db"], rows)
    for path in sorted(staging.iterdir(), key=lambda path: path.name == "train"):
        path.rename(out / path.name)
    staging.rmdir()
    shares = ", ".join(
        f"{len(group)} in {split}" for split, group in zip(SPLITS, groups, strict=True)
    )
    log.info("mix: wrote %d scenes to %s. Speakers: %s", len(rows), out, shares)


def _open_all(folder: Path) -> list[AudioFile]:
    if not folder.is_dir():
        raise LatentlinkError(f"{folder} is not a folder")
    files, faults = [], []
    for path in files_under(folder):
        try:
            files.append(AudioFile.open(path))
        except LatentlinkError as error:
            faults.append(str(error))
    if faults:
        raise LatentlinkError(listing(f"Faults in {folder}:", faults))
    if not any(file.frames for file in files):
        raise LatentlinkError(f"{folder} holds no audio")
    return [file for file in files if file.frames]


def _speakers(folder: Path) -> Speakers:
    """A speaker is a folder or, for loose files, the start of the name: `p225_001.wav`."""
    files = _open_all(folder)
    paths = [file.path.relative_to(folder).parts for file in files]
    while all(len(parts) > 2 and parts[0] == paths[0][0] for parts in paths):
        paths = [parts[1:] for parts in paths]
    speakers: Speakers = defaultdict(list)
    for file, parts in zip(files, paths, strict=True):
        first, *rest = parts if len(parts) > 1 else re.split("[-_ ]", file.path.stem)
        if not rest:
            raise LatentlinkError(
                f"{file.path}: its name does not say who speaks. Give each speaker a folder."
            )
        speakers[first.casefold()].append(file)
    if len(speakers) < len(SPLITS):
        raise LatentlinkError(
            f"{folder} has {len(speakers)} speakers ({', '.join(speakers)}), and each of the three "
            "splits needs its own. Give each speaker a folder."
        )
    return speakers


@dataclass(frozen=True)
class Mixer:
    speakers: Speakers
    noises: list[AudioFile]
    head: Head
    rate: int
    samples: int

    def write(self, stem: Path, seed: tuple[int, ...]) -> list[str | float]:
        generator = np.random.default_rng(seed)
        names = generator.permutation(sorted(self.speakers))[:2].tolist()
        talker, *rival = (self._excerpt(self.speakers[name], generator) for name in names)
        noises = [self._excerpt(self.noises, generator) for _ in range(NOISES)]
        snr_db = write_scene(
            stem, talker, rival[0] if rival else None, noises, self.head, self.rate, generator
        )
        return [stem.parent.name, stem.name, *[*names, ""][:2], round(snr_db, 2)]

    def _excerpt(self, files: list[AudioFile], generator: np.random.Generator) -> np.ndarray:
        """Short files follow one another until the scene is full."""
        for _ in range(TRIES):
            audio, filled = np.zeros(self.samples, np.float32), 0
            while filled < self.samples:
                file = files[generator.integers(len(files))]
                piece = self._piece(file, self.samples - filled, generator)
                audio[filled : filled + len(piece)] = piece
                filled += len(piece) + 1
            if audio.any():
                return audio
        raise LatentlinkError(f"{files[0].path.parent} holds only silence")

    def _piece(self, file: AudioFile, samples: int, generator: np.random.Generator) -> np.ndarray:
        """Up to `samples` of the file's first channel, from a random place."""
        frames = min(file.frames, (samples + 1) * file.rate // self.rate + 1)
        start = int(generator.integers(file.frames - frames + 1))
        try:
            piece, _ = soundfile.read(bytes(file.path), frames, start, None, "float32", True)
        except soundfile.LibsndfileError as error:
            raise LatentlinkError(f"{file.path}: damaged: {error.error_string}") from None
        if not np.isfinite(piece[:, 0]).all():
            raise LatentlinkError(f"{file.path}: it holds NaN or Inf samples")
        return soxr.resample(piece[:, 0], file.rate, self.rate)[:samples]
