"""The `opus` peer: each side sends its audio, and runs the whole model on what it hears."""

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import soxr

from latentlink.link import SIDES, Side
from latentlink.scoring.methods import Air, Transport

if TYPE_CHECKING:
    from latentlink.host.split import SplitModel

FRAME_MS, LOOK_AHEAD_MS = 5.0, 2.5
RATES = (8_000, 12_000, 16_000, 24_000, 48_000)
LEAST_BYTES, MOST_BYTES = 3, 318
ABSENT = (
    "opus is left out. It needs the `baselines` extra and the Opus library "
    "(apt install libopus0, or brew install opus)."
)


@cache
def binding() -> Any:
    try:
        import opuslib_next
    except Exception:  # It raises a bare Exception where the library is missing.
        return None
    return opuslib_next


class Opus(Transport):
    """Low-delay mode at a constant rate. The look-ahead is removed before scoring."""

    delay_ms = FRAME_MS + LOOK_AHEAD_MS

    def __init__(self, host: "SplitModel", kbps: float) -> None:
        self.host, self.exchanges = host, 1
        self._bytes = int(np.clip(round(kbps * FRAME_MS / 8), LEAST_BYTES, MOST_BYTES))
        self._rate = next((rate for rate in RATES if rate >= host.sample_rate), RATES[-1])

    def cost(self, side: Side) -> tuple[int, float]:
        parameters, multiply_adds = self.host.costs
        far = SIDES[side == "left"]
        return parameters[far], multiply_adds[far]

    def process(self, audio: np.ndarray, air: Air) -> np.ndarray:
        heard = np.stack(
            [self._send(ear, side, air) for ear, side in zip(audio, SIDES, strict=True)]
        )
        pairs = np.stack([audio[0], heard[1]]), np.stack([heard[0], audio[1]])
        return np.stack(
            [self.host.run_compiled(pair[None])[0, ear] for ear, pair in enumerate(pairs)]
        )

    def _send(self, ear: np.ndarray, side: Side, air: Air) -> np.ndarray:
        opus, rate = binding(), self.host.sample_rate
        encoder = opus.Encoder(self._rate, 1, opus.APPLICATION_RESTRICTED_LOWDELAY)
        encoder.vbr, encoder.complexity = 0, 10
        encoder.bitrate = round(self._bytes * 8000 / FRAME_MS)
        decoder, size = opus.Decoder(self._rate, 1), round(FRAME_MS * self._rate / 1000)
        audio = ear if rate == self._rate else soxr.resample(ear, rate, self._rate)
        late = encoder.lookahead
        frames = np.pad(audio, (0, late + size + -(len(audio) + late) % size)).reshape(-1, size)
        packets = [encoder.encode_float(frame.tobytes(), size) for frame in frames]
        air.send(f"audio_{side}", side, len(packets) * FRAME_MS / 1000, packets)
        decoded = b"".join(decoder.decode_float(packet, size) for packet in packets)
        heard = np.frombuffer(decoded, np.float32)[late:]
        return (heard if rate == self._rate else soxr.resample(heard, self._rate, rate))[: len(ear)]
