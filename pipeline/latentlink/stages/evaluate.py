"""evaluate: the whole model with real packets on its links, beside every peer."""

from functools import partial
from pathlib import Path

import numpy as np

from latentlink.codec.channel import PERFECT
from latentlink.errors import LatentlinkError
from latentlink.experiment import Experiment
from latentlink.manifest import MANIFEST, Outputs, key_of
from latentlink.scoring.points import RESULTS, SCENE_SCORES, Results, SceneScores
from latentlink.scoring.scoresheet import scenes_key, tally
from latentlink.scoring.tally import by_scene, rate_point
from latentlink.scoring.trials import Trial, plan_trials
from latentlink.tasks import log, run_tasks


def evaluate(experiment: Experiment) -> Results:
    with experiment.writing():
        trials, notes = plan_trials(experiment)
        _require_training(experiment, trials)
        split = "test" if (experiment.audio_folder("test") / MANIFEST).exists() else "valid"
        if split == "valid":
            notes.append("There is no test split, so the scores are those of valid.")
        for note in notes:
            log.info("evaluate: %s", note)
        rates = experiment.config.train.kbps
        key = key_of(
            scenes_key(experiment, split),
            [trial.key(experiment) for trial in trials],
            sorted(rates),
        )
        if Outputs.fresh(experiment.folder / "scores", key):
            log.info("evaluate: up to date")
            return Results.read(experiment.folder / RESULTS)

        tallies, device = tally(experiment, split, trials)
        points = [
            rate_point(trial, trial.kbps in rates, own)
            for trial, own in zip(trials, tallies, strict=True)
        ]
        perfect = sum(trial.channel == PERFECT for trial in trials)
        results = Results(
            points=points[:perfect],
            radio=points[perfect:],
            key=key,
            split=split,
            scenes=sum(len(own.scenes) for own in tallies[0]),
            links=experiment.info.links,
            model_multiply_adds_per_s=experiment.info.multiply_adds_per_s,
            notes=notes,
        )
        scores = [by_scene(own) for own in tallies]
        examples = _examples(experiment, split, trials[:perfect], scores)
        scenes = [scene for own in tallies[0] for scene in own.scenes]
        SceneScores(key=key, scenes=scenes, scores=scores, examples=examples).write(
            experiment.folder / SCENE_SCORES
        )
        results.write(experiment.folder / RESULTS)
        audio = [f"scores/{file}" for files in examples.values() for file in files.values()]
        Outputs.seal(
            experiment.folder / "scores",
            key,
            [experiment.folder / name for name in (RESULTS, SCENE_SCORES, *audio)],
        )
    log.info("evaluate: %d %s scenes%s", results.scenes, split, f" on {device}" if device else "")
    return results


def _require_training(experiment: Experiment, trials: list[Trial]) -> None:
    for trial in trials:
        if trial.method == "codec" and trial.kbps:
            experiment.trained_codecs(trial.kbps)
    wanted = any(trial.method == "mse_autoencoder" for trial in trials)
    if wanted and not Outputs.fresh(experiment.autoencoder_folder, experiment.autoencoder_key):
        raise LatentlinkError(
            f"{experiment.autoencoder_folder} is missing or stale. Run `latentlink train`."
        )


def _examples(
    experiment: Experiment,
    split: str,
    trials: list[Trial],
    scores: list[dict[str, list[float | None]]],
) -> dict[int, dict[str, str]]:
    """Audio of a typical scene and of the one that the lowest rate harms most."""
    codecs = [trial for trial in trials if trial.method == "codec"]
    fidelity = np.array(scores[trials.index((codecs or trials)[0])]["fidelity_db"], float)
    order = np.argsort(fidelity)[: max(1, int(np.isfinite(fidelity).sum()))].tolist()
    wanted: dict[str, Trial | None] = {
        "noisy": Trial("noisy"),
        "clean": None,
        "uncompressed": Trial("uncompressed"),
    }
    wanted |= {f"codec {trial.kbps:g} kbit/s": trial for trial in codecs[::-1]}
    folder, store = experiment.folder / "scores", experiment.audio(split)
    examples, tasks = {}, []
    for place, number in enumerate(dict.fromkeys([order[len(order) // 2], order[0]])):
        files = {label: f"examples/{place}-{at}.wav" for at, label in enumerate(wanted)}
        if store[number].clean is None:
            del files["clean"]
        paths = {folder / file: wanted[label] for label, file in files.items()}
        tasks.append(partial(_render, experiment, split, number, paths))
        examples[number] = files
    run_tasks(tasks, experiment.config.run, "examples", "scene", most_workers=1)
    return examples


def _render(
    experiment: Experiment, split: str, number: int, wanted: dict[Path, Trial | None]
) -> None:
    from latentlink.scoring.scorer import render  # Imports TensorFlow.

    render(experiment, split, number, wanted)
