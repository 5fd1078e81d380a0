"""encode: recordings to audio shards."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np

from latentlink.audio.corpus import SPLITS
from latentlink.audio.files import recut
from latentlink.config import Data
from latentlink.errors import LatentlinkError, listing
from latentlink.experiment import Experiment
from latentlink.manifest import MANIFEST, key_of
from latentlink.records.audio import AudioManifest, Clip
from latentlink.records.recordings import Recording, faults_of, find_recordings, open_pair
from latentlink.records.shards import Receipt, ShardWriter, refuse_foreign_manifest, shard_name
from latentlink.tasks import for_writing, locked, log, run_tasks, stop_if_abandoned

SHARD_SOURCE_BYTES = 16 << 20
MOST_SCENES_PER_SHARD = 512
LONGEST_TEST_SAMPLES = 1 << 26  # 70 minutes at 16 kHz. One record holds it, and ends at 2 GiB.


def encode(experiment: Experiment) -> list[str]:
    """Brings the audio shards up to date, and returns the splits that there are."""
    data = experiment.config.data
    found = find_recordings(data)
    for note in found.notes:
        log.info("encode: %s", note)
    with locked(data.records):
        plans = {
            split: plan(experiment.audio_folder(split), found.splits[split], data)
            for split in SPLITS
            if split in found.splits
        }
        receipts = {path: Receipt.of_whole(path) for shards in plans.values() for path in shards}
        missing = {
            path: partial(_write_shard, path, recordings, data, split == "test")
            for split, shards in plans.items()
            for path, recordings in shards.items()
            if receipts[path] is None
        }
        run = for_writing(experiment.config.run)
        written = run_tasks(list(missing.values()), run, "encode", "shard")
        finished = {path: receipt for path, receipt in receipts.items() if receipt}
        finished |= zip(missing, written, strict=True)
        manifests = {
            split: _manifest([finished[path] for path in shards], found.faults.get(split, []), data)
            for split, shards in plans.items()
        }
        _refuse_faults(manifests, data)
        for split, manifest in manifests.items():
            manifest.publish(experiment.audio_folder(split))
            log.info("encode: %s", _summary(split, manifest))
        if "test" not in plans:
            (experiment.audio_folder("test") / MANIFEST).unlink(missing_ok=True)
    log.info("encode: %s", f"wrote {len(missing)} shards on CPU" if missing else "up to date")
    return list(plans)


def plan(folder: Path, recordings: Sequence[Recording], data: Data) -> dict[Path, list[Recording]]:
    """Which recordings each shard holds. That does not depend on the number of workers."""
    refuse_foreign_manifest(folder)
    groups: list[list[Recording]] = []
    size = 0
    for recording in recordings:
        if not groups or size >= SHARD_SOURCE_BYTES or len(groups[-1]) == MOST_SCENES_PER_SHARD:
            groups.append([])
            size = 0
        groups[-1].append(recording)
        size += recording.size
    settings = data.sample_rate, data.channels, folder.name == "test" or data.segment_samples
    shards = {}
    for index, group in enumerate(groups):
        key = key_of(settings, [(member.name, str(member), member.stamps) for member in group])
        shards[folder / shard_name(index, key)] = group
    return shards


def _write_shard(path: Path, recordings: list[Recording], data: Data, whole: bool) -> Receipt:
    """A faulty recording is left out and noted. Whether that is an error is decided later."""
    faults: list[str] = []
    scenes = unused = trimmed = 0
    with ShardWriter.create(path) as writer:
        for recording in recordings:
            before = len(writer)
            try:
                rest, uneven = _write_scene(writer, recording, data, whole)
            except LatentlinkError as error:
                writer.keep_first(before)
                faults += faults_of(recording, data) or [str(error)]
            else:
                scenes, unused, trimmed = scenes + 1, unused + rest, trimmed + uneven
        writer.details = {"scenes": scenes, "unused": unused, "trimmed": trimmed, "faults": faults}
    return writer.receipt


def _write_scene(
    writer: ShardWriter, recording: Recording, data: Data, whole: bool
) -> tuple[int, bool]:
    """Returns the samples left over, and whether the pair had to be trimmed."""
    noisy, clean = open_pair(recording, data)
    samples = min(noisy.samples, (clean or noisy).samples)
    if clean is None and not whole:
        raise LatentlinkError(f"{recording}: it has no clean audio")
    if whole and not 0 < samples <= LONGEST_TEST_SAMPLES:
        raise LatentlinkError(
            f"{recording}: a test scene stays whole, so it must have 1 to "
            f"{LONGEST_TEST_SAMPLES:,} samples, not {samples:,}"
        )
    length = samples if whole else data.segment_samples
    mixtures = recut(noisy.blocks, length)
    targets: Iterator[np.ndarray | None] = recut(clean.blocks, length) if clean else repeat(None)
    for _ in range(samples // length):
        stop_if_abandoned()
        Clip(recording.name, next(mixtures), next(targets)).write(writer)
    for signal in filter(None, (noisy, clean)):
        for _ in signal.blocks:  # The unused end is checked too.
            pass
    return samples % length, clean is not None and clean.samples != noisy.samples


def _manifest(receipts: list[Receipt], unpaired: list[str], data: Data) -> AudioManifest:
    def total(name: str) -> int:
        return sum(receipt.details[name] for receipt in receipts)

    faults = [fault for receipt in receipts for fault in receipt.details["faults"]]
    return AudioManifest(
        shards=tuple(receipt.shard for receipt in receipts),
        sample_rate=data.sample_rate,
        scenes=total("scenes"),
        unused_seconds=total("unused") / data.sample_rate,
        trimmed_pairs=total("trimmed"),
        skipped=(*unpaired, *faults),
    )


def _refuse_faults(manifests: dict[str, AudioManifest], data: Data) -> None:
    files = [fault for manifest in manifests.values() for fault in manifest.skipped]
    empty = [
        f"the {split} split is empty: "
        + (
            f"no scene lasts data.duration, {data.duration:g} s"
            if manifest.scenes
            else "it has no usable scene, such as S1_mixed.wav with S1_target.wav"
        )
        for split, manifest in manifests.items()
        if not manifest.records
    ]
    if empty or (files and not data.skip_bad):
        advice = "\nMend them, or set data.skip_bad = true to leave them out." if files else ""
        raise LatentlinkError(listing(f"Faults in {data.dir}:", empty + files, 500) + advice)


def _summary(split: str, manifest: AudioManifest) -> str:
    parts = [f"{split}: {manifest.scenes} scenes, {manifest.records} records"]
    if manifest.unused_seconds:
        parts.append(f"{manifest.unused_seconds:.1f} s too short to fill a segment")
    if manifest.trimmed_pairs:
        parts.append(f"{manifest.trimmed_pairs} pairs trimmed to their shorter file")
    if manifest.skipped:
        parts.append(f"{len(manifest.skipped)} faults skipped (listed in {MANIFEST})")
    return ", ".join(parts)
