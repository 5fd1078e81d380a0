"""Compresses the tensors that the two sides of a Keras hearing model exchange.

Names are imported on first use, so that only what needs TensorFlow waits for it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from latentlink.codec.autoencoder import Autoencoder, SoftConstraint
    from latentlink.codec.frozen import Codec
    from latentlink.config import Config
    from latentlink.errors import LatentlinkError
    from latentlink.host.embedded import load_autoencoders
    from latentlink.host.split import SplitModel
    from latentlink.link import Link
    from latentlink.records.latents import LatentStore
    from latentlink.scoring.points import RatePoint
    from latentlink.stages.extract_layers import extract
    from latentlink.workflow import enhance, export, run, sweep

_HOMES = {
    "Autoencoder": "codec.autoencoder",
    "Codec": "codec.frozen",
    "Config": "config",
    "LatentStore": "records.latents",
    "LatentlinkError": "errors",
    "Link": "link",
    "RatePoint": "scoring.points",
    "SoftConstraint": "codec.autoencoder",
    "SplitModel": "host.split",
    "enhance": "workflow",
    "export": "workflow",
    "extract": "stages.extract_layers",
    "load_autoencoders": "host.embedded",
    "run": "workflow",
    "sweep": "workflow",
}
__all__ = [
    "Autoencoder",
    "Codec",
    "Config",
    "LatentStore",
    "LatentlinkError",
    "Link",
    "RatePoint",
    "SoftConstraint",
    "SplitModel",
    "enhance",
    "export",
    "extract",
    "load_autoencoders",
    "run",
    "sweep",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'latentlink' has no attribute {name!r}")
    return getattr(import_module(f"latentlink.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
