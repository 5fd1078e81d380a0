"""How well the differences between the ears survive: they tell where a talker is."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

FRAME_S = 0.032
ACTIVE_RANGE_DB = 20
PHASE_CUE_LIMIT_HZ = 1_500


def cue_errors(estimate: np.ndarray, reference: np.ndarray, rate: int) -> tuple[float, float]:
    """Mean absolute error of the interaural level (dB) and phase (degrees) difference.

    Both signals are [ear, sample]. Only bins where both reference ears are within 20 dB of that
    frequency's peak count, and for phase only those below 1.5 kHz, where hearing uses it.
    """
    size = round(FRAME_S * rate)
    if reference.shape[1] < size:
        return math.nan, math.nan
    window = np.hanning(size).astype(np.float32)
    wanted, heard = (
        np.fft.rfft(sliding_window_view(signal, size, axis=1)[:, :: size // 2] * window)[..., 1:]
        for signal in (reference, estimate)
    )
    level = np.abs(wanted)
    active = (level > level.max(1, keepdims=True) * 10 ** (-ACTIVE_RANGE_DB / 20)).all(0)
    active &= (heard != 0).all(0)
    ratio = (heard[0][active] / wanted[0][active]) / (heard[1][active] / wanted[1][active])
    low = np.fft.rfftfreq(size, 1 / rate)[1:][active.nonzero()[1]] < PHASE_CUE_LIMIT_HZ
    return (
        float(np.abs(20 * np.log10(np.abs(ratio))).mean()) if len(ratio) else math.nan,
        float(np.degrees(np.abs(np.angle(ratio[low])).mean())) if low.any() else math.nan,
    )
