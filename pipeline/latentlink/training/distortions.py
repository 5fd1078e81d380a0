"""What codecs are trained to keep: first their latents, then the model's output."""

from collections.abc import Mapping, Sequence
from typing import Any

from latentlink.backend import tf
from latentlink.codec.design import share_of
from latentlink.codec.ensemble import Distortion, log_error_ratio
from latentlink.codec.quantised import QuantisedAutoencoder
from latentlink.host.split import Edge, SplitModel
from latentlink.link import Link

QUIET_SHARE = 1e-3
"""A reference this far below its mixture counts as silence, where relative error means nothing."""


def of_latents(links: tuple[Link, ...], coders: Sequence[QuantisedAutoencoder]) -> Distortion:
    def distortion(batch: Mapping[str, Any], edge: Edge) -> Any:
        total = 0.0
        for link, coder in zip(links, coders, strict=True):
            latent, *own = (
                batch[f"latent {link.name} {name}"] for name in (link.name, *link.side_inputs)
            )
            restored = edge(link, latent, dict(zip(link.side_inputs, own, strict=True)))
            mean, floor = tf.stop_gradient(coder.values()["send.mean"]), coder.spreads[0] ** 2
            error = log_error_ratio(restored - mean, latent - mean, QUIET_SHARE * floor)
            total += share_of(link, links) * error / 2
        return total

    return distortion


def in_model(host: SplitModel, against_clean: bool) -> Distortion:
    def distortion(batch: Mapping[str, Any], edge: Edge) -> Any:
        noisy = batch["noisy"]
        output = host(noisy, edge)
        mixture = tf.reduce_mean(tf.square(noisy), (1, 2))
        if against_clean:
            length = min(output.shape[2] or noisy.shape[2], noisy.shape[2])
            output, reference = output[..., :length], batch["clean"][..., :length]
            # A model trained on SI-SDR has any gain, which the codecs must not try to mend.
            plain = host(noisy)[..., :length]
            gain = tf.reduce_sum(plain * reference) / (tf.reduce_sum(tf.square(reference)) + 1e-12)
            reference *= gain
            floor = (
                10 * QUIET_SHARE * tf.reduce_mean(tf.square(plain), (1, 2))
                + mixture * gain**2 * QUIET_SHARE
            )
        else:
            reference = host(noisy)
            floor = QUIET_SHARE * mixture
        return log_error_ratio(output, reference, floor + 1e-12)

    return distortion
