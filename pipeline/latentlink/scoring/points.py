"""Results: one row for each method and rate, and the scores of every scene behind them."""

from typing import Literal, get_args

from latentlink.link import Link, Side
from latentlink.manifest import Document, Record

Method = Literal["noisy", "uncompressed", "muted", "mse_autoencoder", "klt", "opus", "codec"]
METRICS = ("si_sdr_db", "stoi", "estoi", "ild_error_db", "ipd_error_deg", "fidelity_db")
RESULTS, SCENE_SCORES = "results.json", "scores/scenes.json"
Scores = dict[str, float | None]


class RatePoint(Record):
    """Scores are means over scenes and ears, and None where no scene defines them."""

    method: Method
    target_kbps: float | None
    """The `train.kbps` that the point is for or is matched to."""
    kbps: float
    """In the busier direction."""
    si_sdr_db: float | None
    stoi: float | None
    estoi: float | None
    ild_error_db: float | None
    ipd_error_deg: float | None
    fidelity_db: float | None
    """SI-SDR against the uncompressed model's output, which needs no clean audio."""
    undefined: dict[str, int]
    """How many scenes each metric leaves out."""
    link_kbps: dict[str, float]
    mean_packet_bytes: float | None
    peak_packet_bytes: int | None
    algorithmic_delay_ms: float
    exchanges: int
    added_parameters: dict[Side, int]
    added_multiply_adds_per_s: dict[Side, float]
    loss: float
    burst: float
    link_delay_ms: float

    @property
    def label(self) -> str:
        rate = f" {self.target_kbps:g} kbit/s" if self.target_kbps else ""
        if self.method in ("mse_autoencoder", "klt", "opus") and not rate:
            rate = f" at {self.kbps:.1f} kbit/s"
        radio = f", {self.loss:.0%} loss" if self.loss else ""
        radio += f" in bursts of {self.burst:g}" if self.loss and self.burst > 1 else ""
        radio += f", {self.link_delay_ms:g} ms late" if self.link_delay_ms else ""
        return self.method + rate + radio


class Results(Document):
    FORMAT = "results"
    points: list[RatePoint]
    """Over a perfect radio."""
    radio: list[RatePoint]
    """The codecs under packet loss and delay."""
    key: str
    split: str
    scenes: int
    links: tuple[Link, ...]
    model_multiply_adds_per_s: dict[Side, float]
    notes: list[str]

    @property
    def in_order(self) -> list[RatePoint]:
        return [point for method in get_args(Method) for point in self.of(method)]

    def of(self, method: str) -> list[RatePoint]:
        return sorted((p for p in self.points if p.method == method), key=lambda p: p.kbps)


class SceneScores(Document):
    FORMAT = "scene-scores"
    key: str
    scenes: list[str]
    scores: list[dict[str, list[float | None]]]
    """For each of the results' points and then its radio points: each metric, by scene."""
    examples: dict[int, dict[str, str]]
    """For a few scenes, by number: each label's audio file."""
