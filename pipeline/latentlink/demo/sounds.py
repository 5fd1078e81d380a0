"""Synthetic talkers and noise, so that the demo needs no download."""

import numpy as np

FORMANTS_HZ = ((300, 800), (900, 2300), (2400, 3200))
HIGHEST_HARMONIC_HZ = 4_000


def talker(samples: int, rate: int, generator: np.random.Generator) -> np.ndarray:
    """Syllables with a gliding pitch and three formants, some hiss, and pauses."""
    audio, pitch, start = np.zeros(samples, np.float32), generator.uniform(100, 240), 0
    while start < samples:
        length = min(round(generator.uniform(0.12, 0.3) * rate), samples - start)
        if generator.random() < 0.15:
            sound = 0.08 * np.diff(generator.standard_normal(length + 1))
        else:
            first, last = pitch * generator.uniform(0.85, 1.2, 2)
            glide = np.linspace(first, last, length)
            orders = np.arange(1, HIGHEST_HARMONIC_HZ // glide.max() + 1, dtype=np.float32)
            peaks = np.array([generator.uniform(*band) for band in FORMANTS_HZ])[:, None]
            gains = (1 / (1 + ((orders * glide.mean() - peaks) / 130) ** 2)).sum(0) + 0.05
            phase = np.float32(2 * np.pi * (np.cumsum(glide / rate) % 1))
            sound = np.sin(np.outer(phase, orders)) @ np.float32(gains / np.sqrt(orders))
        swell = np.sin(np.pi * (np.arange(length) + 0.5) / length) ** 0.7
        audio[start : start + length] = generator.uniform(0.5, 1) * swell * sound
        start += length + round(generator.choice([0, 0.02, 0.05, 0.2]) * rate)
    return audio


def noise(samples: int, generator: np.random.Generator) -> np.ndarray:
    """Between white and pink."""
    spectrum = np.fft.rfft(generator.standard_normal(samples))
    slope = (np.linspace(0, 1, len(spectrum)) + 0.02) ** -generator.uniform(0, 0.5)
    return np.fft.irfft(spectrum * slope, samples)
