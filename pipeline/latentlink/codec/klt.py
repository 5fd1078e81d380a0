"""The Karhunen-Loève transform: the best linear code for squared error."""

from dataclasses import dataclass
from typing import Self

import numpy as np

WIDEST_COVARIANCE, ROWS_AT_ONCE = 2_048, 4_096


@dataclass(frozen=True)
class Klt:
    mean: np.ndarray  # [feature]
    basis: np.ndarray  # [feature, component], strongest first
    variances: np.ndarray  # [component]

    @classmethod
    def fit(cls, frames: np.ndarray) -> Self:
        """From [..., feature] samples. A very wide tensor gets only its strongest components."""
        rows = frames.reshape(-1, frames.shape[-1])
        mean = rows.mean(0, dtype=np.float64)
        if len(mean) > WIDEST_COVARIANCE:
            rows = rows[:: -(-len(rows) // WIDEST_COVARIANCE)] - mean.astype(np.float32)
            basis, sizes, _ = np.linalg.svd(rows.T, full_matrices=False)
            variances = np.square(sizes, dtype=np.float64) / len(rows)
        else:
            covariance = np.zeros((len(mean), len(mean)))
            for start in range(0, len(rows), ROWS_AT_ONCE):
                centred = rows[start : start + ROWS_AT_ONCE] - mean
                covariance += centred.T @ centred
            variances, basis = (part[..., ::-1] for part in np.linalg.eigh(covariance / len(rows)))
        variances = np.maximum(variances, variances[0] * 1e-12 + 1e-30)
        return cls(mean.astype(np.float32), basis.astype(np.float32), variances)

    def strongest(self, components: int) -> np.ndarray:
        """[feature, component], with zeros for those that the sample was too small to show."""
        kept = self.basis[:, :components]
        return np.pad(kept, [(0, 0), (0, components - kept.shape[1])])

    def analyse(self, frames: np.ndarray, components: int | None = None) -> np.ndarray:
        return (frames - self.mean) @ (self.strongest(components) if components else self.basis)

    def synthesise(self, code: np.ndarray) -> np.ndarray:
        return code @ self.strongest(code.shape[-1]).T + self.mean
