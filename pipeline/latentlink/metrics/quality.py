"""SI-SDR, STOI and ESTOI of one ear. NaN marks a score that is undefined."""

import math
from collections.abc import Iterator

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import rfft

EPSILON = np.finfo(np.float64).eps
SI_SDR_LIMIT_DB = 100.0

# The constants of Taal et al. (2011), which Jensen and Taal (2016) keep for ESTOI.
STOI_RATE, FRAME, HOP, FFT, BANDS, SEGMENT = 10_000, 256, 128, 512, 15, 30
SPEECH_RANGE = 10 ** (-40 / 20)
CLIP = 1 + 10 ** (15 / 20)
SEGMENTS_AT_ONCE, FRAMES_AT_ONCE, SAMPLES_AT_ONCE = 128, 512, 1 << 16
_WINDOW = np.hanning(FRAME + 2)[1:-1].astype(np.float32)
_EDGES = np.rint(150 * 2 ** ((2 * np.arange(BANDS + 1) - 1) / 6) * FFT / STOI_RATE).astype(int)


def si_sdr_db(estimate: np.ndarray, reference: np.ndarray) -> float:
    """Scale-invariant signal-to-distortion ratio (Le Roux et al., 2019)."""
    energy = shared = error = 0.0
    for heard, clean in _precise_blocks(estimate, reference):
        energy, shared = energy + clean @ clean, shared + heard @ clean
    if not energy:
        return math.nan
    for heard, clean in _precise_blocks(estimate, reference):
        heard -= shared / energy * clean
        error += heard @ heard
    wanted = shared**2 / energy
    if not wanted or not error:
        return SI_SDR_LIMIT_DB if wanted else -SI_SDR_LIMIT_DB
    return float(np.clip(10 * np.log10(wanted / error), -SI_SDR_LIMIT_DB, SI_SDR_LIMIT_DB))


def _precise_blocks(*signals: np.ndarray) -> Iterator[list[np.ndarray]]:
    for start in range(0, len(signals[0]), SAMPLES_AT_ONCE):
        yield [signal[start : start + SAMPLES_AT_ONCE].astype(np.float64) for signal in signals]


class Intelligibility:
    """STOI and ESTOI against one reference. They share all but their last step."""

    def __init__(self, reference: np.ndarray, rate: int) -> None:
        self._rate, self._clean = rate, None
        if len(reference) * STOI_RATE / rate > FRAME + SEGMENT * HOP + 1:
            frames = self._resampled_frames(reference)
            level = np.linalg.norm(frames, axis=-1)
            self._speech = level > level.max() * SPEECH_RANGE
            if self._speech.sum() > SEGMENT:
                self._clean = _segments(frames[self._speech])

    def __call__(self, estimate: np.ndarray) -> tuple[float, float]:
        """Undefined below 0.4 s of speech."""
        if self._clean is None:
            return math.nan, math.nan
        segments = _segments(self._resampled_frames(estimate)[self._speech])
        stoi = estoi = 0.0
        for start in range(0, len(segments), SEGMENTS_AT_ONCE):
            span = slice(start, start + SEGMENTS_AT_ONCE)
            clean, heard = self._clean[span].copy(), segments[span].copy()
            clipped = np.minimum(heard * (_norm(clean, -1) / _norm(heard, -1)), clean * CLIP)
            clean, heard = _standard(clean, -1), _standard(heard, -1)
            stoi += float(np.vdot(clean, _standard(clipped, -1))) / BANDS
            estoi += float(np.vdot(_standard(clean, -2), _standard(heard, -2))) / SEGMENT
        return stoi / len(segments), estoi / len(segments)

    def _resampled_frames(self, signal: np.ndarray) -> np.ndarray:
        return _frames(soxr.resample(np.asarray(signal, np.float32), self._rate, STOI_RATE))


def _frames(signal: np.ndarray) -> np.ndarray:
    return sliding_window_view(signal[:-1], FRAME)[::HOP] * _WINDOW


def _segments(frames: np.ndarray) -> np.ndarray:
    """[segment, band, frame] third-octave levels of the frames, joined into one signal."""
    speech = np.zeros((len(frames) + 1, HOP), np.float32)
    speech[:-1] += frames[:, :HOP]
    speech[1:] += frames[:, HOP:]
    joined, bands = _frames(speech.ravel()), []
    for start in range(0, len(joined), FRAMES_AT_ONCE):
        spectrum = rfft(joined[start : start + FRAMES_AT_ONCE], FFT)[:, : _EDGES[-1]]
        bands.append(np.sqrt(np.add.reduceat(np.abs(spectrum) ** 2, _EDGES[:-1], axis=-1)))
    return sliding_window_view(np.concatenate(bands), SEGMENT, axis=0)


def _norm(values: np.ndarray, axis: int) -> np.ndarray:
    squares = np.einsum("sbf,sbf->sb" if axis == -1 else "sbf,sbf->sf", values, values)
    return np.expand_dims(np.sqrt(squares), axis) + float(EPSILON)


def _standard(values: np.ndarray, axis: int) -> np.ndarray:
    centred = values - values.mean(axis, keepdims=True)
    return centred / _norm(centred, axis)
