"""Which methods and rates an experiment scores."""

from dataclasses import astuple, dataclass

from latentlink.codec.channel import PERFECT, Channel
from latentlink.experiment import Experiment
from latentlink.manifest import MANIFEST, file_digest, key_of
from latentlink.scoring import opus
from latentlink.scoring.points import Method

KLT_KBPS = (14, 23, 37, 54, 80)
OPUS_KBPS = (12.8, 17.6, 20.8, 24, 25.6, 32, 64)
CODE_SHARES = (0.1, 0.2, 0.4, 0.6)
RADIO_KBPS = 8.0


@dataclass(frozen=True)
class Trial:
    method: Method
    kbps: float | None = None
    """The rate to aim for."""
    channel: Channel = PERFECT

    def key(self, experiment: Experiment) -> str:
        """Changes with all that the trial's scores depend on, but the model and the scenes."""
        made_from: object = None
        if self.method == "codec" and self.kbps:
            made_from = file_digest(experiment.codec_folder(self.kbps) / MANIFEST)
        elif self.method == "mse_autoencoder":
            made_from = file_digest(experiment.autoencoder_folder / MANIFEST)
        elif self.method == "klt":
            made_from = experiment.audio_key("train", "valid"), experiment.config.train.packet_ms
        return key_of(astuple(self), made_from)


def plan_trials(experiment: Experiment) -> tuple[list[Trial], list[str]]:
    """The trials, and notes on those that are left out."""
    settings, train = experiment.config.evaluate, experiment.config.train
    rates = sorted(set(train.kbps))
    trials, notes = [Trial("noisy"), Trial("uncompressed"), Trial("muted")], []
    for peer in dict.fromkeys(settings.peers):
        ladder: tuple[float, ...] = KLT_KBPS if peer == "klt" else OPUS_KBPS
        if peer == "opus" and not opus.binding():
            notes.append(opus.ABSENT)
            continue
        if peer == "mse_autoencoder":
            trials.append(Trial(peer))
            if train.builder or experiment.info.embedded:
                continue  # Only the default autoencoder's code can be cut short.
            links = experiment.info.links
            floats = sum(train.code_size(link.features) * link.frame_rate for link in links)
            full = 32 * floats / 1000 / len({link.sender for link in links})
            ladder = tuple(round(share * full, 1) for share in CODE_SHARES)
        unmatched = [kbps for kbps in ladder if kbps not in rates and settings.peer_curves]
        trials += [Trial(peer, kbps) for kbps in (*unmatched, *rates)]
    trials += [Trial("codec", kbps) for kbps in rates]
    channels = [Channel(loss, burst) for burst in settings.burst for loss in settings.loss if loss]
    channels += [Channel(delay_ms=delay) for delay in settings.delay_ms if delay]
    nearest = sorted(rates, key=lambda kbps: abs(kbps - RADIO_KBPS))[:1]
    for kbps in nearest if settings.radio_kbps is None else settings.radio_kbps:
        trials += [Trial("codec", kbps, channel) for channel in channels]
    return list(dict.fromkeys(trials)), notes
