"""Describes and verifies anything that latentlink has stored."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from latentlink.codec.frozen import DESCRIPTION, Codec
from latentlink.config import Run
from latentlink.entropy.stream import Stream
from latentlink.errors import LatentlinkError, listing
from latentlink.manifest import MANIFEST, Outputs, read_json
from latentlink.records.audio import AudioManifest
from latentlink.records.latents import LatentManifest
from latentlink.records.shards import OWN_FILE, Receipt, is_foreign
from latentlink.records.space import in_units
from latentlink.scoring.points import RESULTS, Results
from latentlink.tasks import run_tasks


def inspect(path: Path) -> Iterator[str]:
    """Yields a line for each thing at or below `path`, then raises if any is damaged."""
    if path.is_dir():
        files = sorted(
            [*path.rglob(DESCRIPTION), *(at for at in path.rglob(MANIFEST) if not is_foreign(at))]
        )
        unfinished = {
            shard.parent for shard in path.rglob("*.tfrecord") if OWN_FILE.fullmatch(shard.name)
        }
        files += sorted({folder / MANIFEST for folder in unfinished} - set(files))
    else:
        files = [path] if path.exists() else []
    if not files:
        raise LatentlinkError(f"{path}: there are no shards, codecs or streams here")
    faults = []
    for file in files:
        try:
            yield _describe(file)
        except LatentlinkError as error:
            faults += str(error).split("\n")
    if faults:
        raise LatentlinkError(listing("Damaged or unfinished:", faults))


def _describe(path: Path) -> str:
    if path.name == MANIFEST:
        return _folder(path.parent)
    if path.name == RESULTS:
        results = Results.read(path)
        return f"{path}: {len(results.points)} points over {results.scenes} {results.split} scenes"
    if path.name == DESCRIPTION:
        codec = Codec.load(path.parent)
        return (
            f"{path.parent}: codec {codec.fingerprint} for {codec.link.name} at "
            f"{codec.target_kbps:g} kbit/s a direction, {codec.frames_per_packet} frames of "
            f"{codec.link.features} features a packet, side inputs {list(codec.side_inputs)}"
        )
    if path.suffix == ".tfrecord":
        shard = Receipt.read(Receipt.beside(path)).shard
        _refuse([shard.fault(path.parent, thorough=True)])
        return f"{path}: {shard.records} records, verified"
    stream = Stream.read(path)
    size = sum(len(packet or b"") for packet in stream.packets)
    return (
        f"{path}: stream of codec {stream.fingerprint}, {stream.frames} frames in "
        f"{len(stream.packets)} packets ({stream.packets.count(None)} lost), {size} bytes, verified"
    )


def _folder(folder: Path) -> str:
    path = folder / MANIFEST
    kind = read_json(path).get("format")
    if kind == f"latentlink/{Outputs.FORMAT}":
        outputs = Outputs.read(path)
        _refuse([*outputs.faults(folder)])
        return f"{folder}: {len(outputs.files)} files, verified"
    manifest: AudioManifest | LatentManifest
    if kind == f"latentlink/{AudioManifest.FORMAT}":
        manifest = AudioManifest.read(path)
        what = f"audio of {manifest.scenes} scenes at {manifest.sample_rate} Hz"
        what += "".join(f", skipped {fault}" for fault in manifest.skipped)
    else:
        manifest = LatentManifest.read(path)
        shapes = sorted({run.shape for shard in manifest.shards for run in shard.runs})
        what = (
            f"{manifest.dtype} latents of {manifest.name}, shape {', '.join(map(str, shapes[:3]))}"
        )
    checks = [partial(shard.fault, folder, thorough=True) for shard in manifest.shards]
    _refuse(run_tasks(checks, Run(), "inspect", "shard"))
    size = in_units(sum(shard.size for shard in manifest.shards))
    counts = f"{manifest.records} records in {len(manifest.shards)} shards"
    return f"{folder}: {what}; {counts}, {size}, verified"


def _refuse(faults: list[str | None]) -> None:
    if any(faults):
        raise LatentlinkError("\n".join(filter(None, faults)))
