"""The Karhunen-Loève transform: the best linear code for squared error."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Klt:
    mean: np.ndarray  # [feature]
    basis: np.ndarray  # [feature, component], strongest first
    variances: np.ndarray  # [component]

    @classmethod
    def fit(cls, frames: np.ndarray) -> Self:
        """From [..., feature] samples."""
        rows = frames.reshape(-1, frames.shape[-1])
        mean = rows.mean(0, dtype=np.float64)
        covariance = np.zeros((len(mean), len(mean)))
        for start in range(0, len(rows), 4096):
            centred = rows[start : start + 4096] - mean
            covariance += centred.T @ centred
        variances, basis = np.linalg.eigh(covariance / len(rows))
        variances = np.maximum(variances[::-1], variances[-1] * 1e-12 + 1e-30)
        return cls(mean.astype(np.float32), basis[:, ::-1].astype(np.float32), variances)

    def analyse(self, frames: np.ndarray, components: int | None = None) -> np.ndarray:
        return (frames - self.mean) @ self.basis[:, :components]

    def synthesise(self, code: np.ndarray) -> np.ndarray:
        return code @ self.basis[:, : code.shape[-1]].T + self.mean
