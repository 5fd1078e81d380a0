"""The `mse_autoencoder` peer: the trained float autoencoders, whose code is sent as it is."""

import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from latentlink.codec.floating import Linear, code_size, float_network
from latentlink.experiment import Experiment
from latentlink.host import variables
from latentlink.host.split import SplitModel
from latentlink.link import Link, Side
from latentlink.scoring.methods import Air, Transport, linear_cost
from latentlink.training.autoencoders import borrowed, stored_part, weights_path

_networks_lock = threading.Lock()


class FloatLink(NamedTuple):
    network: Any
    arrays: dict[str, np.ndarray]
    code_size: float


def load_floats(experiment: Experiment, host: SplitModel) -> dict[str, FloatLink]:
    loaded = {}
    for name in (link.name for link in host.links):
        with np.load(weights_path(experiment.autoencoder_folder, host, name)) as stored:
            arrays = dict(stored)
        with _networks_lock, borrowed(host):
            network = float_network(name, host, experiment.config.train)
            variables.assign(stored_part(network), arrays)
            size = code_size(network, *experiment.info.stored[name])
        loaded[name] = FloatLink(network, arrays, size)
    return loaded


class Floats(Transport):
    """The default autoencoder's code is cut short to fit `rates`, unless there are none."""

    def __init__(
        self, host: SplitModel, loaded: Mapping[str, FloatLink], rates: Mapping[str, float]
    ) -> None:
        super().__init__(host)
        self._loaded = loaded
        self._sizes = {name: own.code_size for name, own in loaded.items()}
        for link in host.links:
            if rates and isinstance(loaded[link.name].network, Linear):
                floats = round(1000 * rates[link.name] / link.frame_rate / 32)
                least = int(link.leads(host.links))
                self._sizes[link.name] = min(self._sizes[link.name], max(floats, least))

    def carry(
        self, link: Link, frames: np.ndarray, own: Mapping[str, np.ndarray], air: Air
    ) -> tuple[np.ndarray, float]:
        (network, arrays, _), size = self._loaded[link.name], self._sizes[link.name]
        if isinstance(network, Linear):
            return network.restored(frames, int(size)), 4 * size * len(frames)
        # The model's own autoencoders are shared by all threads, so each use loads them anew.
        with _networks_lock, borrowed(self.host):
            variables.assign(stored_part(network), arrays)
            return network(frames[None]).numpy()[0], 4 * size * len(frames)

    def cost(self, side: Side) -> tuple[int, float]:
        sizes = dict(self._sizes)
        for link in self.host.links:
            network, arrays, _ = self._loaded[link.name]
            if not isinstance(network, Linear):  # Each end is taken to have half of the weights.
                sizes[link.name] = sum(array.size for array in arrays.values()) / 2 / link.features
        return linear_cost(self.host.links, sizes)
