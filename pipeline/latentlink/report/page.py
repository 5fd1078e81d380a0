"""report: one HTML page that needs nothing else, with its figures and scores beside it."""

from pathlib import Path

from latentlink.experiment import Experiment
from latentlink.manifest import Outputs
from latentlink.scoring.points import Results
from latentlink.tasks import log

PAGE = "report.html"


def report(experiment: Experiment, results: Results) -> Path:
    folder = experiment.folder / "report"
    if not Outputs.fresh(folder, results.key):
        from latentlink.report.writing import write_report  # matplotlib starts slowly.

        Outputs.seal(folder, results.key, write_report(experiment, results, folder / PAGE))
    log.info("report: %s", folder / PAGE)
    return folder / PAGE
