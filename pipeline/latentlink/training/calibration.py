"""Freezes trained codecs: fits their integer tables, and trims their steps to the real bytes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from latentlink.codec.channel import Channel
from latentlink.codec.design import Design
from latentlink.codec.frozen import Codec, whole_packets
from latentlink.codec.network import Network
from latentlink.entropy.packets import PacketCoder, PacketWriter, Quantiser, quantise
from latentlink.entropy.tables import Tables
from latentlink.experiment import Experiment
from latentlink.host.split import SplitModel
from latentlink.link import SIDES, Link
from latentlink.memory import release_memory
from latentlink.tasks import progress
from latentlink.training.sources import spread

TOLERANCE = 0.007
MOST_MODES = 32
AUDIO_S = {"train": 240, "valid": 160}
MOST_PACKETS, MEASURED_PACKETS = 100_000, 4_000
MOST_TRIES = 10
STEERING_S = 4.0  # Steering faster than speech comes and goes costs quality.
Weights = Mapping[str, np.ndarray]


def freeze(
    experiment: Experiment,
    host: SplitModel,
    designs: Mapping[str, Design],
    weights: Mapping[str, Weights],
    target_kbps: float,
    reachable_kbps: Sequence[float],
) -> list[Codec]:
    values = _analysed(experiment, host, designs, weights)
    release_memory()
    cap = experiment.config.train.max_packet_bytes
    codecs = []
    for side, kbps in zip(SIDES, reachable_kbps, strict=True):
        links = [link for link in host.links if link.sender == side]
        rates = [link.frame_rate / designs[link.name].frames for link in links]
        if not links:
            continue
        own = [values[link.name] for link in links]
        fineness, fitted = _meet(own, rates, kbps * 1000 / 8, cap)
        for link, rate, (tables, mean_bytes) in zip(links, rates, fitted, strict=True):
            quantiser = Quantiser(
                mean_bytes=mean_bytes or None,
                steering_packets=max(1.0, STEERING_S * rate),
                max_bytes=cap,
            )
            finer = {"log_fineness": weights[link.name]["log_fineness"] + fineness}
            final = {**weights[link.name], **finer}
            codecs.append(Codec(link, designs[link.name], final, tables, quantiser, target_kbps))
    return codecs


def _analysed(
    experiment: Experiment,
    host: SplitModel,
    designs: Mapping[str, Design],
    weights: Mapping[str, Weights],
) -> dict[str, np.ndarray]:
    """[packet, symbol] values before rounding, with every codec in place."""
    config = experiment.config
    channel = Channel(delay_ms=config.train.delay_ms)
    seen: dict[str, list[np.ndarray]] = {name: [] for name in designs}

    def edge(link: Link, latent: Any, own: dict[str, Any]) -> np.ndarray:
        design = designs[link.name]
        network, restored = Network(design, weights[link.name], np), []
        for row, frames in enumerate(channel.late(np.asarray(latent), link)):
            values = network.analyse(whole_packets(frames, design.frames), {})
            if len(seen[link.name]) * len(values) < MOST_PACKETS:
                seen[link.name].append(values)
            side = None
            if design.side_features:
                side = whole_packets(np.hstack([own[at][row] for at in sorted(own)]), design.frames)
            heard = network.synthesise(np.rint(values), np.zeros_like(values[:, :1]), side, {})
            restored.append(heard[: len(frames)])
        return np.stack(restored)

    stores = {split: experiment.audio(split) for split in AUDIO_S}
    clips = [
        (store, number)
        for split, store in stores.items()
        for number in spread(len(store), math.ceil(AUDIO_S[split] / config.data.duration))
    ]
    with progress("tables", len(clips), "clip") as bar:
        for at in np.random.default_rng(0).permutation(len(clips)):
            store, number = clips[at]
            host.run_compiled(experiment.examples(store[number].noisy[None]), edge)
            bar.update()
    return {name: np.concatenate(parts) for name, parts in seen.items()}


def _meet(
    values: list[np.ndarray], packet_rates: list[float], bytes_per_s: float, cap: int | None
) -> tuple[float, list[tuple[Tables, float]]]:
    """The log of the factor on the steps that meets the rate, and each link's tables and mean."""
    tries: list[tuple[float, float, list[tuple[Tables, float]]]] = []
    fineness, slope = 0.0, 1.0
    for _ in range(MOST_TRIES):
        fitted = [_fitted(own * np.float32(math.exp(fineness)), cap) for own in values]
        total = sum(rate * mean for rate, (_, mean) in zip(packet_rates, fitted, strict=True))
        miss = math.log(max(total / bytes_per_s, 0.05))
        if tries:
            slope = float(np.clip((miss - tries[-1][1]) / (fineness - tries[-1][0]), 0.15, 8))
        tries.append((fineness, miss, fitted))
        if abs(miss) < TOLERANCE:
            break
        fineness -= float(np.clip(miss / slope, -1.5, 1.5))
    fineness, _, fitted = min(tries, key=lambda tried: abs(tried[1]))
    return fineness, fitted


def _fitted(values: np.ndarray, cap: int | None) -> tuple[Tables, float]:
    """Tables, and the real mean size of packets that they were not fitted to."""
    quantiser, size = Quantiser(max_bytes=cap), np.abs(values).sum(1)
    # Evenly through the packets by size, so that few of them give the mean of all.
    measured = np.zeros(len(values), bool)
    count = min(MEASURED_PACKETS, -(-len(values) // 2))
    measured[np.argsort(size)[((np.arange(count) + 0.5) * len(values) / count).astype(int)]] = True
    tables = Tables.fit(quantise(values[~measured], quantiser.threshold), MOST_MODES)
    writer = PacketWriter(PacketCoder(tables), quantiser)
    return tables, float(np.mean([*map(len, writer.write(values[measured]))]))
