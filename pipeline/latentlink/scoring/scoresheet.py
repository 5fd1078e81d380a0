"""Scores trials on a split as independent tasks, and keeps what each task has measured."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from latentlink.experiment import Experiment
from latentlink.manifest import key_of
from latentlink.scoring.tally import Tallies, Tally
from latentlink.scoring.trials import Trial
from latentlink.tasks import run_tasks

TASK_SECONDS, LEAST_TASKS = 20, 4


def scenes_key(experiment: Experiment, split: str) -> str:
    return key_of(experiment.info.fingerprint, experiment.audio_key(split))


def tally(
    experiment: Experiment, split: str, trials: Sequence[Trial]
) -> tuple[list[list[Tally]], str]:
    """For each trial, its tallies in the scenes' order. And the devices that did any work."""
    store = experiment.audio(split)
    folder = experiment.folder / "scores" / scenes_key(experiment, split)
    size = max(1, min(round(TASK_SECONDS * len(store) / store.seconds), len(store) // LEAST_TASKS))
    groups = [range(len(store))[first : first + size] for first in range(0, len(store), size)]
    keyed = {trial.key(experiment): trial for trial in trials}
    tasks = [
        partial(_task, experiment, split, numbers, keyed, folder / f"{numbers[0]:07}.json")
        for numbers in groups
    ]
    done = run_tasks(tasks, experiment.config.run, "evaluate", "task")
    used = ", ".join(sorted({device for _, device in done} - {""}))
    return [[found[key] for found, _ in done] for key in keyed], used


def _task(
    experiment: Experiment, split: str, numbers: range, trials: dict[str, Trial], path: Path
) -> tuple[dict[str, Tally], str]:
    earlier = Tallies.find(path)
    found, device = dict(earlier.trials) if earlier else {}, ""
    if missing := [key for key in trials if key not in found]:
        from latentlink.scoring.scorer import score  # Imports TensorFlow.

        tallies, device = score(experiment, split, numbers, [trials[key] for key in missing])
        found |= zip(missing, tallies, strict=True)
        Tallies(trials=found).write(path)
    return found, device
