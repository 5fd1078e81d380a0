"""Autoencoders that a model already holds: `AE_<layer>` submodels with a `bypass` attribute."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from latentlink.backend import tf
from latentlink.errors import LatentlinkError
from latentlink.host import variables
from latentlink.link import folder_name

WEIGHTS = "weights.npz"


def is_embedded(layer: Any) -> bool:
    return layer.name.startswith("AE_") and hasattr(layer, "bypass")


def embedded_in(model: Any) -> list[Any]:
    return [layer for layer in model._flatten_layers() if is_embedded(layer)]


def set_bypass(layer: Any, bypass: bool) -> None:
    if variables.is_variable(layer.bypass):
        with tf.init_scope():
            layer.bypass.assign(bypass)
    else:
        layer.bypass = bypass


@contextmanager
def bypassed(layers: Sequence[Any], bypass: bool) -> Iterator[None]:
    before = [bool(np.asarray(layer.bypass)) for layer in layers]
    for layer in layers:
        set_bypass(layer, bypass)
    try:
        yield
    finally:
        for layer, value in zip(layers, before, strict=True):
            set_bypass(layer, value)


def load_autoencoders(model: Any, folder: str | Path) -> None:
    """Puts the autoencoders trained in `folder` into `model`, and switches their bypass off.

    A traced graph keeps the old value of a flag, so the graphs behind `predict()`, `evaluate()`
    and `fit()` are dropped.
    """
    layers = embedded_in(model)
    if not layers:
        raise LatentlinkError(f"{model.name} has no AE_<layer> submodel with a `bypass` attribute")
    paths = [Path(folder, folder_name(layer.name), WEIGHTS) for layer in layers]
    if missing := [path for path in paths if not path.is_file()]:
        raise LatentlinkError(f"{missing[0]} is missing. Run `latentlink train` first.")
    for layer, path in zip(layers, paths, strict=True):
        set_bypass(layer, False)
        # Layers behind a bypass have never been called, so they have no variables yet.
        shape = layer._inbound_nodes[0].input_tensors[0].shape
        layer(tf.zeros([1, *(size or 64 for size in shape[1:])]))
        with np.load(path) as arrays:
            variables.assign(layer, arrays)
    for inner in model._flatten_layers():
        if hasattr(inner, "predict_function"):
            inner.predict_function = inner.test_function = inner.train_function = None
