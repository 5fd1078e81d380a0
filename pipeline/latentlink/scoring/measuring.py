"""Every score of one scene's output."""

import math
from collections.abc import Iterable

import numpy as np

from latentlink.metrics.cues import CueErrors
from latentlink.metrics.quality import Intelligibility, si_sdr_db
from latentlink.scoring.points import METRICS, Scores


class Yardstick:
    """Analyses a scene's references once, for all trials. `plain` is the uncompressed output."""

    def __init__(self, plain: np.ndarray, clean: np.ndarray | None, rate: int) -> None:
        self._plain = plain
        self._clean = None if clean is None else clean[:, : plain.shape[1]]
        if self._clean is not None:
            self._intelligibility = [Intelligibility(ear, rate) for ear in self._clean]
            self._cue_errors = CueErrors(self._clean, rate)

    def __call__(self, output: np.ndarray) -> Scores:
        output, values = output[:, : self._plain.shape[1]], dict.fromkeys(METRICS, math.nan)
        if np.isfinite(output).all():
            values["fidelity_db"] = over_ears(map(si_sdr_db, output, self._plain))
            if self._clean is not None:
                values["si_sdr_db"] = over_ears(map(si_sdr_db, output, self._clean))
                ears = [self._intelligibility[ear](output[ear]) for ear in (0, 1)]
                values["stoi"], values["estoi"] = map(over_ears, zip(*ears, strict=True))
                values["ild_error_db"], values["ipd_error_deg"] = self._cue_errors(output)
        return {name: value if math.isfinite(value) else None for name, value in values.items()}


def over_ears(scores: Iterable[float]) -> float:
    defined = [value for value in scores if math.isfinite(value)]
    return sum(defined) / len(defined) if defined else math.nan
