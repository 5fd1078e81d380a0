"""Carries Keras 2 weights into a Keras 3 model, and proves that both compute the same."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from latentlink.backend import keras, tf
from latentlink.config import Model
from latentlink.errors import LatentlinkError, missing_extra
from latentlink.host import variables
from latentlink.manifest import file_digest, key_of, replacing
from latentlink.tasks import log

MOST_RELATIVE_ERROR = 1e-3


def is_keras_2(path: Path) -> bool:
    if path.with_name(f"{path.name}.index").is_file():
        return True
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        if "keras_version" in file.attrs or "layer_names" in file.attrs:
            version = file.attrs.get("keras_version", "2")
            return not np.asarray(version).astype(str).item().startswith("3")
        # Both write `.weights.h5` files in one layout, but only Keras 3 notes the layers' names.
        return "vars" in file and "name" not in file["vars"].attrs


def carry_over(
    model: Any, settings: Model, source_key: str, samples: int, cache: Path
) -> list[Any]:
    """Fills the model's variables, and returns them."""
    source = settings.weights or settings.file
    generator = np.random.default_rng(0)
    inputs = [
        generator.normal(0, 0.1, [1, *(size or samples for size in port.shape[1:])]).astype("f4")
        for port in model.inputs
    ]
    # The key misses modules that the builder imports, so a cached copy that fails is made again.
    path = cache / f"keras2-{key_of(source_key, samples)}.npz"
    checksum = path.with_suffix(".checksum")
    cached = path.is_file() and checksum.is_file() and checksum.read_text() == file_digest(path)
    for fresh in (False, True) if cached else (True,):
        if fresh:
            _read_under_tf_keras(settings, inputs, path)
            checksum.write_text(file_digest(path))
        filled, error = _fill(model, path, inputs)
        if error <= MOST_RELATIVE_ERROR:
            log.info("model: Keras 2 weights carried over; outputs agree to %.0e", error)
            return filled
    raise LatentlinkError(
        f"With the weights of {source}, the model's output under Keras 3 differs from that under "
        f"Keras 2 by {error:.1%}. Look for a layer whose defaults changed, or one that draws "
        "random numbers outside its variables."
    )


def _fill(model: Any, path: Path, inputs: list[np.ndarray]) -> tuple[list[Any], float]:
    with np.load(path) as stored:
        arrays, expected = (
            {
                name.removeprefix(kind): stored[name]
                for name in stored.files
                if name.startswith(kind)
            }
            for kind in ("variable:", "output:")
        )
    filled = variables.assign(model, arrays)
    packed = keras.tree.pack_sequence_as(model.input, [tf.constant(array) for array in inputs])
    outputs = keras.tree.flatten(model(packed, training=False))
    errors = [
        np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) + 1e-30)
        for ours, theirs in zip(outputs, expected.values(), strict=True)
    ]
    return filled, float(np.max(errors))


def _read_under_tf_keras(settings: Model, inputs: list[np.ndarray], out: Path) -> None:
    source = settings.weights or settings.file
    if importlib.util.find_spec("tf_keras") is None:
        raise missing_extra(f"{source} was saved by Keras 2. Reading it", "legacy")
    with tempfile.TemporaryDirectory() as scratch, replacing(out) as partial:
        request, probe, result = (Path(scratch, name) for name in ("r.json", "in.npz", "out.npz"))
        request.write_text(json.dumps(settings.model_dump(mode="json") | {"path": sys.path}))
        np.savez(probe, *inputs)
        process = subprocess.run(
            [sys.executable, "-m", "latentlink.host.legacy_reader", request, probe, result],
            env=os.environ | {"TF_USE_LEGACY_KERAS": "1", "CUDA_VISIBLE_DEVICES": ""},
            capture_output=True,
            text=True,
        )
        if process.returncode:
            last = "\n  ".join(process.stderr.strip().splitlines()[-3:])
            raise LatentlinkError(f"tf-keras could not load {source} into the model:\n  {last}")
        partial.write_bytes(result.read_bytes())
