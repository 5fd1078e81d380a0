"""The stages in order. Each function first brings up to date what is cheap to make again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from latentlink import sweeping
from latentlink.codec.channel import Channel
from latentlink.config import Config
from latentlink.experiment import Experiment
from latentlink.manifest import MANIFEST, write_file
from latentlink.memory import release_memory
from latentlink.report.page import report
from latentlink.scoring.points import RatePoint, Results
from latentlink.stages.encode import encode
from latentlink.stages.evaluate import evaluate
from latentlink.stages.extract import extract
from latentlink.stages.train import train
from latentlink.tasks import log

Source = str | Path | Config
Overrides = Mapping[str, Any] | None


def open_experiment(config: Source, overrides: Overrides = None, model: Any = None) -> Experiment:
    loaded = (
        config.replace(overrides or {})
        if isinstance(config, Config)
        else Config.load(config, overrides)
    )
    experiment = Experiment(loaded, model)
    experiment.check_devices()
    return experiment


def up_to_records(experiment: Experiment) -> None:
    data = experiment.config.data
    if not data.dir.exists() and (experiment.audio_folder("train") / MANIFEST).exists():
        log.info("encode: %s is gone, so the records are used as they are", data.dir)
        experiment.require_matching_records()
    else:
        encode(experiment)


def up_to_latents(experiment: Experiment) -> None:
    experiment.info  # noqa: B018 - a fault in the model shows before any long work
    up_to_records(experiment)
    extract(experiment)


def up_to_codecs(experiment: Experiment) -> None:
    with experiment.writing():
        up_to_latents(experiment)
        write_file(experiment.folder / "config.json", experiment.config.model_dump_json(indent=1))
        train(experiment)


def up_to_results(experiment: Experiment) -> Results:
    """Never trains: that takes too long to happen unasked."""
    with experiment.writing():
        up_to_records(experiment)
        return evaluate(experiment)


def everything(experiment: Experiment) -> Results:
    with experiment.writing():
        up_to_codecs(experiment)
        release_memory()
        results = evaluate(experiment)
        report(experiment, results)
    return results


def run(config: Source, overrides: Overrides = None, *, model: Any = None) -> list[RatePoint]:
    """Runs every stage that is not up to date, and returns the results' points.

    Args:
        config: A TOML file or a `Config`.
        overrides: Values by `section.key`, as `--set` gives them.
        model: A Keras model, in place of the one that the config names.
    """
    return everything(open_experiment(config, overrides, model)).points


def sweep(config: Source, overrides: Overrides = None, *, model: Any = None) -> list[sweeping.Row]:
    """Trains every combination under `[sweep]`, and returns them ranked on `valid`."""
    experiment = open_experiment(config, overrides, model)
    grid = sweeping.grid(experiment)
    with experiment.writing():
        up_to_latents(experiment)
        return sweeping.sweep(experiment, grid)


def enhance(
    config: Source,
    source: str | Path,
    out: str | Path,
    overrides: Overrides = None,
    *,
    kbps: float | None = None,
    loss: float = 0.0,
    burst: float = 1.0,
    delay_ms: float = 0.0,
    model: Any = None,
) -> float:
    """Writes `source` as heard through the model and real packets. Returns the kbit/s used."""
    experiment, channel = open_experiment(config, overrides, model), Channel(loss, burst, delay_ms)
    from latentlink.stages import enhance as stage  # Imports TensorFlow.

    return stage.enhance(experiment, Path(source), Path(out), kbps, channel)


def export(
    config: Source, overrides: Overrides = None, *, kbps: float | None = None, model: Any = None
) -> list[Path]:
    """Writes LiteRT models for both devices at one rate, or at all. Returns each rate's folder."""
    experiment = open_experiment(config, overrides, model)
    from latentlink.stages import export as stage  # Imports TensorFlow.

    rates = experiment.config.train.kbps if kbps is None else ()
    with experiment.writing():
        return [stage.export(experiment, rate) for rate in rates or [experiment.one_rate(kbps)]]
