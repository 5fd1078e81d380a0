"""The report's figures."""

import csv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from latentlink.report.answer import PEERS, kept_quality
from latentlink.scoring.points import RatePoint, Results

STYLE: Any = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "text.parse_math": False,  # A layer's name may hold dollar signs.
    "svg.fonttype": "none",
    "svg.hashsalt": "latentlink",
    "pdf.fonttype": 42,
}
LOOKS = {
    "codec": ("#0072b2", "o"),
    "opus": ("#d55e00", "s"),
    "klt": ("#009e73", "^"),
    "mse_autoencoder": ("#cc79a7", "D"),
}
TITLES = {
    "si_sdr_db": "SI-SDR (dB)",
    "stoi": "STOI",
    "ild_error_db": "Interaural level error (dB)",
    "ipd_error_deg": "Interaural phase error (degrees)",
    "fidelity_db": "SI-SDR against the uncompressed output (dB)",
}
Interval = Callable[[RatePoint, str], tuple[float, float] | None]


def _axes(x: str, y: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(5.2, 3.7))
    figure.subplots_adjust(0.14, 0.14, 0.97, 0.96)
    return figure, figure.add_subplot(xlabel=x, ylabel=y)


def rate_figures(results: Results, interval: Interval) -> Iterator[tuple[str, str, Figure]]:
    """Each figure's file name, its caption and itself."""
    [plain], [noisy] = results.of("uncompressed"), results.of("noisy")
    metrics = [name for name in TITLES if getattr(plain, name) is not None]
    for metric in metrics[:4] if len(metrics) > 1 else metrics:
        figure, axes = _axes("kbit/s in the busier direction", TITLES[metric])
        for method in ("codec", *PEERS):
            points = [p for p in results.of(method) if p.kbps and getattr(p, metric) is not None]
            colour, marker = LOOKS[method]
            if points:
                values = [getattr(point, metric) for point in points]
                axes.plot(
                    [p.kbps for p in points],
                    values,
                    color=colour,
                    marker=marker,
                    ms=4,
                    label=method,
                )
            for point in points:
                if span := interval(point, metric):
                    axes.vlines(
                        point.kbps,
                        *(getattr(plain, metric) + end for end in span),
                        color=colour,
                        lw=1,
                    )
        if metric != "fidelity_db":
            axes.axhline(getattr(plain, metric), color="black", lw=1, label="uncompressed")
            if getattr(noisy, metric) is not None:
                axes.axhline(
                    getattr(noisy, metric), color="grey", lw=1, ls=":", label="noisy input"
                )
        if metric == "si_sdr_db" and plain.si_sdr_db is not None and noisy.si_sdr_db is not None:
            axes.axhline(kept_quality(results), color="black", lw=1, ls="--", label="0.5 dB below")
            ours = [p.si_sdr_db for p in results.of("codec") if p.si_sdr_db is not None]
            axes.set_ylim(bottom=min(noisy.si_sdr_db, plain.si_sdr_db - 1, *ours) - 0.5)
            axes.set_ylim(top=max(noisy.si_sdr_db, plain.si_sdr_db, *ours) + 0.6)
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        if axes.get_legend_handles_labels()[0]:
            axes.legend()
        yield f"rate-{metric}", f"{TITLES[metric]} against rate", figure


def radio_figures(results: Results) -> Iterator[tuple[str, str, Figure]]:
    metric = "fidelity_db" if kept_quality(results) is None else "si_sdr_db"
    for name, field, scale, x in (
        ("loss", "loss", 100, "Packets lost (%)"),
        ("delay", "link_delay_ms", 1, "Link delay (ms)"),
    ):
        lines: dict[tuple[float | None, float], list[RatePoint]] = {}
        for point in results.radio:
            if getattr(point, field):
                perfect = [p for p in results.of("codec") if p.target_kbps == point.target_kbps]
                lines.setdefault((point.target_kbps, point.burst), perfect).append(point)
        if lines:
            figure, axes = _axes(x, TITLES[metric])
            for (kbps, burst), points in lines.items():
                points.sort(key=lambda point: getattr(point, field))
                kind = (
                    "" if name == "delay" else f", bursts of {burst:g}" if burst > 1 else ", random"
                )
                values = [getattr(point, metric) for point in points]
                axes.plot(
                    [scale * getattr(p, field) for p in points],
                    values,
                    "o-",
                    ms=4,
                    label=f"{kbps:g} kbit/s{kind}",
                )
            axes.legend()
            yield f"radio-{name}", f"Quality under {name}", figure


def training_figures(histories: dict[str, dict[str, Path]]) -> Iterator[tuple[str, str, Figure]]:
    """`histories` holds the CSV files of the `codecs` and of the `autoencoders`, by label."""
    columns = {
        "codecs": ("snr_db", "SNR of the model's output (dB)"),
        "autoencoders": ("loss", "Loss"),
    }
    for kind, files in histories.items():
        if files:
            column, title = columns[kind]
            figure, axes = _axes("Epoch", title)
            lines = []
            for path in files.values():
                rows = list(csv.DictReader(path.read_text().splitlines()))
                epochs = [float(row["epoch"]) for row in rows]
                lines += axes.plot(epochs, [float(row[f"val_{column}"]) for row in rows], ".-")
                axes.plot(
                    epochs, [float(row[column]) for row in rows], ":", color=lines[-1].get_color()
                )
            axes.legend(lines, list(files))
            yield (
                f"training-{kind}",
                f"Training of the {kind}: validation solid, training dotted",
                figure,
            )


def link_diagram(results: Results, point: RatePoint) -> tuple[str, str, Figure]:
    links = results.links
    figure = Figure(figsize=(5.2, 0.5 + 0.72 * len(links)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(len(links) + 0.1, -0.35))
    axes.axis("off")
    for side, centre in (("left", 0.07), ("right", 0.93)):
        axes.fill_betweenx([-0.3, len(links)], centre - 0.06, centre + 0.06, color="#dcebf5")
        axes.text(centre, len(links) / 2 - 0.15, side, ha="center", va="center", weight="bold")
    for row, link in enumerate(links):
        head, tail = [(0.14, row + 0.35), (0.86, row + 0.35)][
            :: 1 if link.sender == "right" else -1
        ]
        axes.annotate(
            "", head, tail, arrowprops={"arrowstyle": "-|>", "color": LOOKS["codec"][0], "lw": 1.5}
        )
        axes.text(0.5, row + 0.25, f"{link.exchange}. {link.name}", ha="center", va="bottom")
        sent = f"{link.features} x {link.frame_rate:g}/s: {link.raw_kbps:,.0f} kbit/s raw"
        sent += f", {point.link_kbps[link.name]:.2f} sent" if point.method == "codec" else ""
        axes.text(0.5, row + 0.45, sent, ha="center", va="top", size=8.5, color="#444444")
    return "links", f"The links by exchange, and what each carries ({point.label})", figure
