"""Comparing rate-quality curves."""

from collections.abc import Sequence

import numpy as np

Curve = Sequence[tuple[float, float]]  # (kbit/s, quality)


def frontier(curve: Curve) -> list[tuple[float, float]]:
    """The points that no cheaper point matches, by rising rate."""
    kept: list[tuple[float, float]] = []
    for rate, quality in sorted(curve, key=lambda point: (point[0], -point[1])):
        if rate > 0 and (not kept or quality > kept[-1][1]):
            kept.append((rate, quality))
    return kept


def rate_for(curve: Curve, quality: float) -> float | None:
    """The rate at which the curve reaches `quality`, interpolated in log rate.

    The lowest rate where all points reach it, and None where none does.
    """
    points = frontier(curve)
    if not points or points[-1][1] < quality:
        return None
    rates, qualities = zip(*points, strict=True)
    return float(np.exp(np.interp(quality, qualities, np.log(rates))))


def bd_rate(curve: Curve, reference: Curve) -> float | None:
    """Bjøntegaard's mean change in rate at equal quality: -0.5 is half the reference's rate.

    Curves are piecewise linear in log rate. None where their qualities do not overlap.
    """
    ours, theirs = np.array(frontier(curve)), np.array(frontier(reference))
    if len(ours) < 2 or len(theirs) < 2:
        return None
    low, high = max(ours[0, 1], theirs[0, 1]), min(ours[-1, 1], theirs[-1, 1])
    if low >= high:
        return None
    grid = low + (high - low) * (np.arange(1000) + 0.5) / 1000
    first, second = (np.interp(grid, side[:, 1], np.log(side[:, 0])) for side in (ours, theirs))
    return float(np.expm1((first - second).mean()))


def paired_interval(scores: np.ndarray, baseline: np.ndarray) -> tuple[float, float] | None:
    """A 95% bootstrap interval for the mean of the scene-by-scene differences."""
    differences = scores - baseline
    differences = differences[np.isfinite(differences)]
    if len(differences) < 2:
        return None
    generator = np.random.default_rng(0)
    picks = (generator.integers(len(differences), size=(100, len(differences))) for _ in range(20))
    means = np.concatenate([differences[pick].mean(1) for pick in picks])
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)
