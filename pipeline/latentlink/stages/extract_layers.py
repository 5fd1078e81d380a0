"""extract, for any Keras model, any layer and any dataset."""

import uuid
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from latentlink.backend import keras, tf
from latentlink.config import device_name
from latentlink.devices import Placement
from latentlink.errors import LatentlinkError
from latentlink.host.embedded import bypassed, embedded_in
from latentlink.host.forward import Forward, Stored, layer_taps
from latentlink.host.speed import fastest, seconds_per_call
from latentlink.link import folder_name
from latentlink.manifest import MANIFEST
from latentlink.memory import undo_generator_setting
from latentlink.records.latents import LatentManifest, LatentStore, Precision, latent_writers
from latentlink.records.shards import Receipt, leftovers, refuse_foreign_manifest, shard_name
from latentlink.records.space import require_space
from latentlink.tasks import ahead, counted, locked, progress

SHARD_BYTES = 256 << 20
WORTH_TIMING_BYTES = 1 << 30


def extract(
    model: Any,
    dataset: Any,
    layers: str | Sequence[str],
    out: str | Path,
    *,
    dtype: Precision = "float32",
    exact: bool = False,
    device: str = "auto",
) -> dict[str, LatentStore]:
    """Writes the outputs of `layers` to disk, batch by batch, in inference mode.

    Args:
        model: Any Keras model. Its `AE_*` submodels are bypassed meanwhile.
        dataset: A batched `tf.data.Dataset` that `predict()` would take.
        layers: Layer names. A layer with several outputs gives `name.0`, `name.1`, ...,
            and one that is called several times gives `name@0`, `name@1`, ...
        out: Each tensor gets a folder here. An earlier result is replaced once this one is whole.
        dtype: How values are stored.
        exact: Never use XLA, so that values are those of `predict()` bit for bit on a CPU.
        device: `auto`, `cpu`, `gpu` or `gpu:N`.
    """
    names = [layers] if isinstance(layers, str) else list(layers)
    if not names or dtype not in ("float32", "float16"):
        raise LatentlinkError('extract needs at least one layer, and dtype "float32" or "float16"')
    if not isinstance(dataset, tf.data.Dataset):
        raise LatentlinkError("extract needs a batched tf.data.Dataset")
    length = int(dataset.cardinality())
    if length == tf.data.INFINITE_CARDINALITY:
        raise LatentlinkError("The dataset repeats for ever. Drop its repeat(), or add take().")
    root, device = Path(out), device_name(device)
    with locked(root), bypassed(embedded_in(model), True):
        inputs = (keras.utils.unpack_x_y_sample_weight(batch)[0] for batch in dataset)
        stream = _outputs(model, names, inputs, length, root, dtype, exact, device)
        with progress("extract", length if length > 0 else None, "batch") as bar:
            receipts = _write(counted(ahead(stream), bar), root)
        for name, own in receipts.items():
            LatentManifest.gather(name, dtype, own).publish(root / folder_name(name))
    return {name: LatentStore(root / folder_name(name)) for name in receipts}


def _outputs(
    model: Any,
    names: list[str],
    batches: Iterator[Any],
    length: int,
    root: Path,
    dtype: Precision,
    exact: bool,
    device: str,
) -> Iterator[list[Stored]]:
    first = next(batches, None)
    if first is None:
        raise LatentlinkError("The dataset is empty")
    undo_generator_setting()
    if not model.built:
        model(first, training=False)
    placement = Placement.choose(device, _size(first))
    forward = Forward.of(layer_taps(model, names), dtype)

    def run(batch: Any) -> list[Stored]:
        size, step = _size(batch), placement.batch_size
        pieces = [batch]
        if size > step:
            pieces = [_rows(batch, start, step) for start in range(0, size, step)]
        return [forward(piece, placement.devices[0]) for piece in pieces]

    result = placement.attempt(partial(run, first))
    needed = length * sum(values.nbytes for part in result for values, _ in part.values())
    require_space(root, needed, 'dtype="float16" halves them.')
    yield result
    del result
    for number, batch in enumerate(batches):
        if number == 0 and needed >= WORTH_TIMING_BYTES and not exact and _alike(first, batch):
            sample, device = _rows(first, 0, placement.batch_size), placement.devices[0]
            ways = {way: partial(way, sample, device) for way in (forward, forward.under_xla)}
            forward = fastest(seconds_per_call(ways))
        if _size(batch):
            yield placement.attempt(partial(run, batch))


def _size(batch: Any) -> int:
    return int(keras.tree.flatten(batch)[0].shape[0])


def _rows(batch: Any, start: int, count: int) -> Any:
    return keras.tree.map_structure(lambda tensor: tensor[start : start + count], batch)


def _alike(first: Any, second: Any) -> bool:
    """XLA compiles anew for every shape, so it cannot pay where shapes vary."""
    pairs = zip(keras.tree.flatten(first), keras.tree.flatten(second), strict=True)
    return all(a.shape == b.shape for a, b in pairs)


def _write(stream: Iterator[list[Stored]], root: Path) -> dict[str, list[Receipt]]:
    parts, key = chain.from_iterable(stream), uuid.uuid4().hex[:16]
    receipts: dict[str, list[Receipt]] = {}
    try:
        for number, first in enumerate(parts):
            paths = {name: root / folder_name(name) / shard_name(number, key) for name in first}
            for name, path in paths.items():
                refuse_foreign_manifest(path.parent)
                receipts.setdefault(name, [])
            written = 0
            with latent_writers(paths) as writers:
                for part in chain([first], parts):
                    for name, stored in part.items():
                        writers[name].add(*stored)
                        written += stored[0].nbytes
                    if written >= SHARD_BYTES:
                        break
            for name, writer in writers.items():
                receipts[name].append(writer.receipt)
    except BaseException:
        for folder in (root / folder_name(name) for name in receipts):
            earlier = LatentManifest.find(folder / MANIFEST)
            for path in leftovers(folder, {s.file for s in earlier.shards} if earlier else set()):
                path.unlink()
        raise
    return receipts
