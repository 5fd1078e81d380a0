"""enhance: any wav through the split model and real packets."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from latentlink.audio.files import AudioFile, write_wav
from latentlink.codec.channel import PERFECT, Channel
from latentlink.errors import LatentlinkError
from latentlink.experiment import Experiment
from latentlink.scoring.methods import Air
from latentlink.scoring.scorer import Scorer, on_device
from latentlink.scoring.trials import Trial
from latentlink.tasks import log, progress


def enhance(
    experiment: Experiment,
    source: Path,
    out: Path,
    kbps: float | None = None,
    channel: Channel = PERFECT,
) -> float:
    """Writes 32-bit float at `data.sample_rate`, and returns the busier direction's kbit/s."""
    data, file = experiment.config.data, AudioFile.open(source)
    if out.exists() and out.samefile(source):
        raise LatentlinkError(f"{out} is the input. Choose another output.")
    ears, length = file.ears(data.channels), file.samples_at(data.sample_rate)
    if not length:
        raise LatentlinkError(f"{source} holds no audio")
    kbps = experiment.one_rate(kbps)
    experiment.trained_codecs(kbps)

    def work(scorer: Scorer) -> Air:
        air, transport = Air(), scorer.transport(Trial("codec", kbps, channel))
        blocks = transport.stream(file.blocks(data.sample_rate, ears), air)
        write_wav(out, _to_length(blocks, length), data.sample_rate, samples=length)
        return air

    air, device = on_device(experiment, work)
    log.info("enhance: wrote %s on %s, at %.2f kbit/s", out, device, air.kbps)
    return air.kbps


def _to_length(blocks: Iterable[np.ndarray], length: int) -> Iterator[np.ndarray]:
    """A model may stop a few samples early."""
    with progress("enhance", length, "sample") as bar:
        for block in blocks:
            length -= block.shape[1]
            bar.update(block.shape[1])
            yield block
    yield np.zeros((2, length), np.float32)
