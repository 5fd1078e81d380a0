"""The lowest rate that keeps quality, and what each peer needs for the same."""

from dataclasses import dataclass

from latentlink.metrics.curves import bd_rate, frontier, rate_for
from latentlink.scoring.points import Results

TOLERANCE_DB = 0.5
PEERS = ("opus", "klt", "mse_autoencoder")


@dataclass(frozen=True)
class Need:
    """A method's rate at the quality that counts as kept."""

    method: str
    kbps: float
    bound: str
    """"about" between measured points; "at most" or "more than" outside them."""
    bd_rate: float | None
    """Of the codecs against this method."""

    def __str__(self) -> str:
        return f"{self.bound} {self.kbps:.1f} kbit/s"


def curve(results: Results, method: str) -> list[tuple[float, float]]:
    return [
        (point.kbps, point.si_sdr_db) for point in results.of(method) if point.si_sdr_db is not None
    ]


def kept_quality(results: Results) -> float | None:
    uncompressed = results.of("uncompressed")[0].si_sdr_db
    return None if uncompressed is None else uncompressed - TOLERANCE_DB


def needs(results: Results) -> list[Need]:
    quality, found = kept_quality(results), []
    for method in ("codec", *PEERS):
        points = curve(results, method)
        if quality is not None and (best := frontier(points)):
            rate = rate_for(points, quality)
            bound = "more than" if rate is None else "at most" if best[0][1] >= quality else "about"
            saving = None if method == "codec" else bd_rate(curve(results, "codec"), points)
            found.append(Need(method, rate or points[-1][0], bound, saving))
    return found


def headline(results: Results) -> str:
    quality, points = kept_quality(results), curve(results, "codec")
    if quality is None:
        return "No scene has a clean target, so only fidelity to the uncompressed model is scored."
    if not points:
        return "No codecs were trained: train.kbps is empty."
    plain = quality + TOLERANCE_DB
    for kbps, score in points:
        if score >= quality:
            return (
                f"{kbps:.1f} kbit/s is the lowest rate tried that stays within {TOLERANCE_DB} dB: "
                f"{score:.2f} dB SI-SDR, against {plain:.2f} dB uncompressed."
            )
    kbps, score = max(points, key=lambda point: point[1])
    return (
        f"No rate tried stays within {TOLERANCE_DB} dB. The best, {kbps:.1f} kbit/s, gives "
        f"{score:.2f} dB SI-SDR, against {plain:.2f} dB uncompressed."
    )


def times_the_codec(peer: Need, ours: Need) -> str:
    """Empty where the two bounds say nothing about the ratio."""
    too_low = peer.bound == "more than" or ours.bound == "at most"
    too_high = peer.bound == "at most" or ours.bound == "more than"
    if too_low and too_high:
        return ""
    return (
        f"{'at least ' if too_low else 'at most ' if too_high else ''}{peer.kbps / ours.kbps:.1f}x"
    )


def summary(results: Results) -> str:
    peers = "; ".join(
        f"{need.method} needs {need}" for need in needs(results) if need.method != "codec"
    )
    return headline(results) + (f"\nTo stay within {TOLERANCE_DB} dB, {peers}." if peers else "")
