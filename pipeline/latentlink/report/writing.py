"""Puts the report together."""

import warnings
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import jinja2
import matplotlib
import numpy as np

from latentlink.experiment import Experiment
from latentlink.manifest import replacing, write_csv, write_file
from latentlink.metrics.curves import paired_interval
from latentlink.report import answer, figures, tables
from latentlink.report.listening import data_url, players
from latentlink.scoring.points import METRICS, SCENE_SCORES, RatePoint, Results, SceneScores

WORST_SCENES = 8


def write_report(experiment: Experiment, results: Results, page: Path) -> list[Path]:
    """Returns every file written."""
    scenes = SceneScores.read(experiment.folder / SCENE_SCORES)
    points, written = [*results.points, *results.radio], [page, page.with_name("scenes.csv")]
    [plain] = results.of("uncompressed")
    quality = answer.kept_quality(results)
    kept = [p for p in results.of("codec") if quality is not None and (p.si_sdr_db or 0) >= quality]
    chosen = (kept or results.of("codec")[::-1] or [plain])[0]

    def scores(point: RatePoint, metric: str) -> np.ndarray:
        return np.array(scenes.scores[points.index(point)][metric], float)

    @cache
    def span(place: int, metric: str) -> tuple[float, float] | None:
        return paired_interval(scores(points[place], metric), scores(plain, metric))

    def interval(point: RatePoint, metric: str) -> tuple[float, float] | None:
        return span(points.index(point), metric)

    def saved(name: str, caption: str, figure: Any) -> dict[str, str]:
        for suffix, date in (("pdf", "CreationDate"), ("svg", "Date")):
            written.append(page.parent / "figures" / f"{name}.{suffix}")
            with replacing(written[-1]) as partial:
                figure.savefig(partial, format=suffix, metadata={date: None})
        return {"caption": caption, "source": data_url("image/svg+xml", written[-1].read_bytes())}

    with matplotlib.rc_context(figures.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text with its own fonts.
        pictures = {
            "rate": [saved(*figure) for figure in figures.rate_figures(results, interval)],
            "links": [saved(*figures.link_diagram(results, chosen))],
            "radio": [saved(*figure) for figure in figures.radio_figures(results)],
            "training": [
                saved(*figure)
                for figure in figures.training_figures(_histories(experiment, results))
            ],
        }
    described = ("method", "target_kbps", "kbps", "loss", "burst", "link_delay_ms")
    rows = (
        [
            scene,
            *(getattr(point, name) for name in described),
            *(own[metric][at] for metric in METRICS),
        ]
        for point, own in zip(points, scenes.scores, strict=True)
        for at, scene in enumerate(scenes.scenes)
    )
    write_csv(written[1], ["scene", *described, *METRICS], rows)

    metric = "fidelity_db" if quality is None else "si_sdr_db"
    change = scores(chosen, metric) - scores(plain, metric)
    worst = [at for at in np.argsort(change)[:WORST_SCENES] if np.isfinite(change[at])]
    template = jinja2.Template(
        files("latentlink.report").joinpath("page.html").read_text("utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    html = template.render(
        run=experiment.folder.name,
        results=results,
        answer=answer,
        tables=tables,
        needs=answer.needs(results),
        pictures=pictures,
        interval=interval,
        chosen=chosen,
        metric=figures.TITLES[metric],
        worst=[(scenes.scenes[at], scores(plain, metric)[at], change[at]) for at in worst],
        examples=[
            (
                scenes.scenes[number],
                players(
                    {label: experiment.folder / "scores" / file for label, file in own.items()}
                ),
            )
            for number, own in scenes.examples.items()
        ],
    )
    write_file(page, html)
    return written


def _histories(experiment: Experiment, results: Results) -> dict[str, dict[str, Path]]:
    rates = [point.target_kbps for point in results.of("codec") if point.target_kbps]
    floats = sorted(experiment.autoencoder_folder.glob("*/history.csv"))
    return {
        "codecs": {
            f"{kbps:g} kbit/s": experiment.codec_folder(kbps) / "history-tuning.csv"
            for kbps in rates
        },
        "autoencoders": {unquote(path.parent.name): path for path in floats},
    }
