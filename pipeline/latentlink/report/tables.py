"""Results as text for a terminal."""

from collections.abc import Sequence

from latentlink.scoring.points import RatePoint

COLUMNS = {
    "kbps": ("kbit/s", ".1f"),
    "si_sdr_db": ("SI-SDR dB", ".2f"),
    "stoi": ("STOI", ".3f"),
    "estoi": ("ESTOI", ".3f"),
    "ild_error_db": ("ILD err dB", ".2f"),
    "ipd_error_deg": ("IPD err deg", ".1f"),
    "fidelity_db": ("fidelity dB", ".1f"),
}


def number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def score_cells(point: RatePoint) -> list[str]:
    return [number(getattr(point, name), form) for name, (_, form) in COLUMNS.items()]


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The first column to the left, the rest to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )


def points_table(points: Sequence[RatePoint]) -> str:
    rows = [["method", *(title for title, _ in COLUMNS.values())]]
    return aligned(rows + [[point.label, *score_cells(point)] for point in points])
