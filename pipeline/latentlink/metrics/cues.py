"""How well the differences between the ears survive: they tell where a talker is."""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import rfft, rfftfreq

FRAME_S, FRAMES_AT_ONCE = 0.032, 64
ACTIVE_RANGE_DB = 20
PHASE_CUE_LIMIT_HZ = 1_500


class CueErrors:
    """Mean absolute error of the interaural level (dB) and phase (degrees) difference.

    Signals are [ear, sample]. Only bins where both reference ears are within 20 dB of that
    frequency's peak count, and for phase only those below 1.5 kHz, where hearing uses it.
    """

    def __init__(self, reference: np.ndarray, rate: int) -> None:
        self._size = round(FRAME_S * rate)
        peaks = (np.abs(block).max(1, keepdims=True) for block in self._blocks(reference))
        floor = reduce(np.maximum, peaks, 0.0) * 10 ** (-ACTIVE_RANGE_DB / 20)
        self._active = [(np.abs(block) > floor).all(0) for block in self._blocks(reference)]
        self._wanted = self._active_bins(reference)
        low = rfftfreq(self._size, 1 / rate)[1:] < PHASE_CUE_LIMIT_HZ
        self._low = np.concatenate([low[:0], *(low[at.nonzero()[1]] for at in self._active)])

    def _blocks(self, ears: np.ndarray) -> Iterator[np.ndarray]:
        return (block[..., 1:] for block in spectra(ears, self._size))

    def _active_bins(self, ears: np.ndarray) -> np.ndarray:
        pairs = zip(self._blocks(ears), self._active, strict=True)
        return np.hstack([ears[:, :0], *(block[:, active] for block, active in pairs)])

    def __call__(self, estimate: np.ndarray) -> tuple[float, float]:
        left, right = self._active_bins(estimate) / self._wanted
        heard = (left != 0) & (right != 0)
        ratio, low = left[heard] / right[heard], self._low[heard]
        return (
            float(np.abs(20 * np.log10(np.abs(ratio))).mean()) if len(ratio) else math.nan,
            float(np.degrees(np.abs(np.angle(ratio[low])).mean())) if low.any() else math.nan,
        )


def spectra(ears: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """[ear, frame, bin] blocks of half-overlapping Hann frames, so any length fits in memory."""
    if ears.shape[1] >= size:
        frames = sliding_window_view(ears, size, axis=1)[:, :: size // 2]
        window = np.hanning(size).astype(np.float32)
        for start in range(0, frames.shape[1], FRAMES_AT_ONCE):
            yield rfft(frames[:, start : start + FRAMES_AT_ONCE] * window)
