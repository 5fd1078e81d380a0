"""A trial's measurements over some scenes, and their sum as a row of results."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np
from pydantic import BaseModel

from latentlink.link import Side
from latentlink.manifest import Document
from latentlink.scoring.methods import Air, Traffic
from latentlink.scoring.points import METRICS, RatePoint, Scores
from latentlink.scoring.trials import Trial


class Tally(BaseModel):
    delay_ms: float
    exchanges: int
    costs: dict[Side, tuple[int, float]]
    scenes: list[str] = []
    scores: list[Scores] = []
    traffic: dict[str, Traffic] = {}


class Tallies(Document):
    """What one task has measured, by the trial's key."""

    FORMAT = "tallies"
    trials: dict[str, Tally]


def by_scene(tallies: Sequence[Tally]) -> dict[str, list[float | None]]:
    return {name: [row[name] for tally in tallies for row in tally.scores] for name in METRICS}


def rate_point(trial: Trial, matched: bool, tallies: Sequence[Tally]) -> RatePoint:
    first, scores = tallies[0], by_scene(tallies)
    defined = {name: [value for value in scores[name] if value is not None] for name in METRICS}
    sent = {name: reduce(add, (tally.traffic[name] for tally in tallies)) for name in first.traffic}
    parts = sent.values()
    packets = sum(part.packets for part in parts)
    return RatePoint(
        method=trial.method,
        target_kbps=trial.kbps if matched else None,
        kbps=round(Air(traffic=sent).kbps, 6),
        **{name: float(np.mean(values)) if values else None for name, values in defined.items()},  # type: ignore[arg-type]
        undefined={name: len(scores[name]) - len(defined[name]) for name in METRICS},
        link_kbps={name: traffic.kbps for name, traffic in sent.items()},
        mean_packet_bytes=sum(part.size for part in parts) / packets if packets else None,
        peak_packet_bytes=max(part.peak for part in parts) if packets else None,
        algorithmic_delay_ms=first.delay_ms,
        exchanges=first.exchanges,
        added_parameters={side: cost[0] for side, cost in first.costs.items()},
        added_multiply_adds_per_s={side: cost[1] for side, cost in first.costs.items()},
        loss=trial.channel.loss,
        burst=trial.channel.burst,
        link_delay_ms=trial.channel.delay_ms,
    )
