"""Trains a grid of settings on one latent store, and ranks them on `valid`."""

import math
import threading
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from itertools import groupby, product
from pathlib import Path
from typing import Any

from latentlink.errors import DivergedError, LatentlinkError
from latentlink.experiment import FLOAT_SETTINGS, Experiment
from latentlink.manifest import key_of, write_csv
from latentlink.report.tables import COLUMNS, aligned, number
from latentlink.scoring.scoresheet import tally
from latentlink.scoring.tally import rate_point
from latentlink.scoring.trials import Trial
from latentlink.stages.train import train
from latentlink.tasks import run_tasks

SCORES = ("kbps", "si_sdr_db", "stoi", "fidelity_db")
MOST_TRIALS = 10_000
_one_training = threading.Lock()  # Keras keeps its seeds and its layer names in the process.


@dataclass(frozen=True)
class Row:
    rank: int | None
    """Among the rows of one method and target rate. None where training failed."""
    settings: dict[str, Any]
    method: str
    target_kbps: float | None
    kbps: float | None
    si_sdr_db: float | None
    stoi: float | None
    fidelity_db: float | None
    folder: str
    fault: str = ""


def grid(experiment: Experiment) -> list[tuple[dict[str, Any], Experiment]]:
    """Every combination, validated before any is trained."""
    axes = experiment.config.sweep
    if not axes:
        raise LatentlinkError(
            "Nothing to sweep. Add, for example:\n  [sweep]\n  learning_rate = [0.001, 0.003]"
        )
    if math.prod(map(len, axes.values())) > MOST_TRIALS:
        raise LatentlinkError(f"A sweep has at most {MOST_TRIALS:,} combinations")
    variants = {}
    for values in product(*axes.values()):
        settings = dict(zip(axes, values, strict=True))
        overrides = {f"train.{key}": value for key, value in settings.items()}
        folder = experiment.folder / "sweep" / key_of(settings)
        variants[folder] = settings, experiment.variant(overrides, folder)
    return list(variants.values())


def sweep(experiment: Experiment, variants: list[tuple[dict[str, Any], Experiment]]) -> list[Row]:
    plans = [_trials(variant) for _, variant in variants]
    tasks = [
        partial(_train, variant, trials)
        for (_, variant), trials in zip(variants, plans, strict=True)
    ]
    faults = run_tasks(tasks, experiment.config.run, "sweep", "trial", most_workers=1)
    rows = []
    for (settings, variant), trials, fault in zip(variants, plans, faults, strict=True):
        tallies = [[]] * len(trials) if fault else tally(variant, "valid", trials)[0]
        for trial, own in zip(trials, tallies, strict=True):
            point = own and rate_point(trial, True, own)
            scores: dict[str, Any] = {name: getattr(point, name, None) for name in SCORES}
            folder = str(variant.folder)
            rows.append(
                Row(None, settings, trial.method, trial.kbps, **scores, folder=folder, fault=fault)
            )
    rows = _ranked(rows)
    columns = [*experiment.config.sweep, *(f.name for f in fields(Row) if f.name != "settings")]
    flat = [
        [*row.settings.values(), *(v for k, v in asdict(row).items() if k != "settings")]
        for row in rows
    ]
    write_csv(experiment.folder / "sweep" / "ranking.csv", columns, flat)
    return rows


def _trials(variant: Experiment) -> list[Trial]:
    """Only what the swept keys can change, and the user's own autoencoders."""
    settings, swept = variant.config.train, {key.partition(".")[0] for key in variant.config.sweep}
    codecs = [Trial("codec", kbps) for kbps in sorted(set(settings.kbps)) if swept - FLOAT_SETTINGS]
    floats = swept & FLOAT_SETTINGS or settings.builder or variant.info.embedded or not codecs
    return [Trial("mse_autoencoder"), *codecs] if floats else codecs


def _train(variant: Experiment, trials: list[Trial]) -> str:
    """One diverged trial is a result, and must not end the sweep."""
    methods = {trial.method for trial in trials}
    try:
        with _one_training:
            train(variant, autoencoders="mse_autoencoder" in methods, codecs="codec" in methods)
    except DivergedError as error:
        return str(error)
    return ""


def _ranked(rows: list[Row]) -> list[Row]:
    def group(row: Row) -> tuple[str, float]:
        return row.method, row.target_kbps or 0

    def worse(row: Row) -> float:
        quality = row.fidelity_db if row.si_sdr_db is None else row.si_sdr_db
        return math.inf if quality is None else -quality

    return [
        replace(row, rank=None if row.fault else rank)
        for _, members in groupby(sorted(rows, key=group), group)
        for rank, row in enumerate(sorted(members, key=worse), 1)
    ]


def ranking_table(rows: list[Row]) -> str:
    lines = [
        ["method", "rank", *rows[0].settings, *(COLUMNS[name][0] for name in SCORES), "folder"]
    ]
    lines += [
        [
            row.method + (f" {row.target_kbps:g} kbit/s" if row.target_kbps else ""),
            str(row.rank or "diverged"),
            *map(str, row.settings.values()),
            *(number(getattr(row, name), COLUMNS[name][1]) for name in SCORES),
            f"sweep/{Path(row.folder).name}",
        ]
        for row in rows
    ]
    return aligned(lines)
