"""SI-SDR, STOI and ESTOI of one ear. NaN marks a score that is undefined."""

import math

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

EPSILON = np.finfo(np.float64).eps
SI_SDR_LIMIT_DB = 100.0

# The constants of Taal et al. (2011), which Jensen and Taal (2016) keep for ESTOI.
STOI_RATE, FRAME, HOP, FFT, BANDS, SEGMENT = 10_000, 256, 128, 512, 15, 30
SPEECH_RANGE = 10 ** (-40 / 20)
CLIP = 1 + 10 ** (15 / 20)
SEGMENTS_AT_ONCE = 512
_WINDOW = np.hanning(FRAME + 2)[1:-1].astype(np.float32)
_EDGES = np.rint(150 * 2 ** ((2 * np.arange(BANDS + 1) - 1) / 6) * FFT / STOI_RATE).astype(int)


def si_sdr_db(estimate: np.ndarray, reference: np.ndarray) -> float:
    """Scale-invariant signal-to-distortion ratio (Le Roux et al., 2019)."""
    estimate, reference = estimate.astype(np.float64), reference.astype(np.float64)
    energy = reference @ reference
    if not energy:
        return math.nan
    signal = (estimate @ reference / energy) * reference
    wanted, error = signal @ signal, (estimate - signal) @ (estimate - signal)
    if not wanted or not error:
        return SI_SDR_LIMIT_DB if wanted else -SI_SDR_LIMIT_DB
    return float(np.clip(10 * np.log10(wanted / error), -SI_SDR_LIMIT_DB, SI_SDR_LIMIT_DB))


def intelligibility(estimate: np.ndarray, reference: np.ndarray, rate: int) -> tuple[float, float]:
    """STOI and ESTOI, which share all but their last step. Undefined below 0.4 s of speech."""
    pair = soxr.resample(np.stack([reference, estimate], 1).astype(np.float32), rate, STOI_RATE).T
    if pair.shape[1] <= FRAME + SEGMENT * HOP or not reference.any():
        return math.nan, math.nan
    frames = _frames(pair)
    level = np.linalg.norm(frames[0], axis=-1)
    frames = frames[:, level > level.max() * SPEECH_RANGE]
    if frames.shape[1] <= SEGMENT:
        return math.nan, math.nan
    speech = np.zeros((2, frames.shape[1] + 1, HOP), np.float32)
    speech[:, :-1] += frames[..., :HOP]
    speech[:, 1:] += frames[..., HOP:]
    power = np.abs(np.fft.rfft(_frames(speech.reshape(2, -1)), FFT)[..., : _EDGES[-1]]) ** 2
    bands = np.sqrt(np.add.reduceat(power, _EDGES[:-1], axis=-1))
    segments = sliding_window_view(bands, SEGMENT, axis=1)  # [signal, segment, band, frame]
    stoi = estoi = 0.0
    for start in range(0, segments.shape[1], SEGMENTS_AT_ONCE):
        clean, heard = segments[:, start : start + SEGMENTS_AT_ONCE].copy()
        clipped = np.minimum(heard * (_norm(clean, -1) / _norm(heard, -1)), clean * CLIP)
        clean = _standard(clean, -1)
        stoi += float(np.vdot(clean, _standard(clipped, -1))) / BANDS
        estoi += float(np.vdot(_standard(clean, -2), _standard(_standard(heard, -1), -2))) / SEGMENT
    return stoi / segments.shape[1], estoi / segments.shape[1]


def _frames(signals: np.ndarray) -> np.ndarray:
    return sliding_window_view(signals[:, :-1], FRAME, axis=1)[:, ::HOP] * _WINDOW


def _norm(values: np.ndarray, axis: int) -> np.ndarray:
    squares = np.einsum("sbf,sbf->sb" if axis == -1 else "sbf,sbf->sf", values, values)
    return np.expand_dims(np.sqrt(squares), axis) + float(EPSILON)


def _standard(values: np.ndarray, axis: int) -> np.ndarray:
    centred = values - values.mean(axis, keepdims=True)
    return centred / _norm(centred, axis)
