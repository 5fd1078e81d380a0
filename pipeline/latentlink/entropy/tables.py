"""Integer probability tables, and how they are fitted.

Each packet first names one of several modes, and the mode picks a table for every symbol.
Loud, quiet, low and high packets so get tables of their own, yet no packet needs another.

A symbol is coded as a token. Small values are a token each. A large value's token gives its bit
length, and its remaining bits follow raw, so any outlier fits.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from latentlink.errors import LatentlinkError

TOTAL = 1 << 16
DIRECT_BITS = 4
DIRECT_TOKENS = 1 << DIRECT_BITS
LARGEST_SYMBOL = (1 << 23) - 1
TOKENS = DIRECT_TOKENS + 24 - DIRECT_BITS
MAX_MODES, MAX_SYMBOLS = 256, 16_384
FIT_ROUNDS = 12
PACKETS_PER_MODE = 1_000


def fold(symbols: np.ndarray) -> np.ndarray:
    """0, -1, 1, -2, 2, ... to 0, 1, 2, 3, 4, ..."""
    return (symbols << 1) ^ (symbols >> 31)


def unfold(folded: np.ndarray) -> np.ndarray:
    return (folded >> 1) ^ -(folded & 1)


def tokens_of(folded: np.ndarray) -> np.ndarray:
    raw_bits = np.frexp(folded)[1] - 1
    large = raw_bits + DIRECT_TOKENS - DIRECT_BITS
    return np.where(folded < DIRECT_TOKENS, folded, large).astype(np.int32)


@dataclass(frozen=True)
class Tables:
    """Every row holds positive integers that add up to `TOTAL`."""

    modes: np.ndarray  # [mode]
    tokens: np.ndarray  # [mode, symbol, token]

    def __post_init__(self) -> None:
        sound = (
            self.modes.ndim == 1
            and self.tokens.ndim == 3
            and 1 <= len(self.modes) == len(self.tokens) <= MAX_MODES
            and 1 <= self.tokens.shape[1] <= MAX_SYMBOLS
            and self.tokens.shape[2] == TOKENS
            and all(
                table.dtype.kind in "iu" and table.min() >= 1 and (table.sum(-1) == TOTAL).all()
                for table in (self.modes, self.tokens)
            )
        )
        if not sound:
            raise LatentlinkError("the probability tables are not valid")

    @property
    def symbols(self) -> int:
        return self.tokens.shape[1]

    @classmethod
    def fit(cls, symbols: np.ndarray, most_modes: int, with_empty: bool = False) -> Self:
        """Clusters [packet, symbol] integers by which tables code them shortest."""
        from scipy.sparse import csr_array  # Slow to import, and a decoder never fits.

        width = symbols.shape[1]
        tokens = tokens_of(fold(symbols[symbols.any(axis=1) | with_empty].astype(np.int32)))
        count = len(tokens)
        modes = int(np.clip(count // PACKETS_PER_MODE, 1, most_modes))
        # Most tokens are 0, so only the others are listed, each by what it adds to a zero's cost.
        rows, places = tokens.nonzero()
        columns = TOKENS * places + tokens[rows, places]
        seen = csr_array((np.ones(len(rows), np.float32), (rows, columns)), (count, width * TOKENS))

        def histograms(chosen: np.ndarray, modes: int) -> np.ndarray:
            counts = np.bincount(
                chosen[rows] * width * TOKENS + columns, None, modes * width * TOKENS
            )
            counts = counts.reshape(modes, width, TOKENS)
            counts[..., 0] = np.bincount(chosen, None, modes)[:, None] - counts.sum(-1)
            return counts

        overall = histograms(np.zeros(count, int), 1) + 0.5 ** np.arange(TOKENS)
        overall /= overall.sum(-1, keepdims=True)
        # Modes start as slices of loudness. Splitting them shows up differences in shape.
        chosen = np.argsort(np.argsort(tokens.sum(1), kind="stable")) * modes // max(count, 1)
        for _ in range(FIT_ROUNDS if modes > 1 else 1):
            counts = histograms(chosen, modes)
            tables = cls(_integers(counts[:, 0].sum(-1) + 1), _integers(counts + 2 * overall))
            logs = np.log(tables.tokens / TOTAL, dtype=np.float32)
            all_zero = logs[..., 0].sum(1) + np.log(tables.modes, dtype=np.float32)
            chosen = (seen @ (logs - logs[..., :1]).reshape(modes, -1).T + all_zero).argmax(1)
        return tables


def _integers(weights: np.ndarray) -> np.ndarray:
    share = weights / weights.sum(-1, keepdims=True, dtype=np.float64)
    table = 1 + np.floor(share * (TOTAL - weights.shape[-1] - 1)).astype(np.int32)
    largest = np.arange(table.shape[-1]) == table.argmax(-1)[..., None]
    return (table + largest * (TOTAL - table.sum(-1, keepdims=True))).astype(np.int32)
