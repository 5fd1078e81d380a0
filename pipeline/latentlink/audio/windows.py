"""Runs a model that takes a limited length over audio of any length."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

LONGEST_CLIP_S = 30


def in_windows(
    blocks: Iterable[np.ndarray],
    process: Callable[[np.ndarray, int], np.ndarray],
    window: int,
    fixed: bool,
) -> Iterator[np.ndarray]:
    """Yields what `process(audio, real_samples)` makes of [channel, sample] audio, without gaps.

    A model's output may be a little shorter than its input, so each window starts where the
    output of the last one ended. The final window reaches back rather than hold padding.
    Only audio shorter than one `fixed` window is padded.
    """
    held = np.zeros((0, 0), np.float32)
    done = 0  # Samples at the start of `held` whose output has been yielded.
    for block in blocks:
        held = np.concatenate([held, block], axis=1) if held.size else block
        while held.shape[1] - done >= window:
            held = held[:, done:]
            output = process(held[:, :window], window)[:, :window]
            done = output.shape[1]
            yield output
    length = held.shape[1]
    if done and length > window:
        yield process(held[:, -window:], window)[:, done - (length - window) : window]
    elif length and not done:
        padded = np.pad(held, [(0, 0), (0, window - length)]) if fixed else held
        yield process(padded, length)[:, :length]
