"""Runs a model that takes a limited length over audio of any length."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

SHORTEST_CLIP_S, LONGEST_CLIP_S = 0.25, 30
MARGIN_SHARE = 1 / 32


def window_for(samples: int, rate: int, fixed: bool) -> tuple[int, int]:
    """The longest and the shortest input to give a model that is known to take `samples`."""
    if fixed:
        return samples, samples
    return LONGEST_CLIP_S * rate, min(samples, round(SHORTEST_CLIP_S * rate))


def in_windows(
    blocks: Iterable[np.ndarray],
    process: Callable[[np.ndarray], np.ndarray],
    window: int,
    shortest: int,
) -> Iterator[np.ndarray]:
    """Yields what `process` makes of [channel, sample] audio, without gaps.

    Windows overlap, and a margin at each inner edge is dropped, because a model starts cold and
    may stop a little early. The final window reaches back rather than hold padding. Only audio
    of fewer than `shortest` samples is padded.
    """
    held = np.zeros((0, 0), np.float32)
    start = done = 0  # In `held`: where the next window starts, and how far the output has come.
    for block in blocks:
        held = np.concatenate([held, block], axis=1) if held.size else block
        while held.shape[1] - start > window:
            held, done = held[:, start:], done - start
            output = process(held[:, :window])[:, :window]
            margin = int(output.shape[1] * MARGIN_SHARE)
            yield output[:, done : output.shape[1] - margin]
            done = output.shape[1] - margin
            start = done - margin
    length = held.shape[1]
    if length > window:
        yield process(held[:, -window:])[:, done - (length - window) : window]
    elif length:
        yield process(np.pad(held, [(0, 0), (0, max(0, shortest - length))]))[:, :length]
