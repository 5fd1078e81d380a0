"""Times encode, extract and fit beside their plain recipes and their limits, as whole processes.

DATA holds train/, valid/ and test/ with *_mixed.wav and *_target.wav of 4 s or more. The model
takes 16 kHz. Run nothing beside it.
"""

import argparse
import json
import shutil
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

from timing import Measured, command, measure

from latentlink import workflow

PARTS = ("encode", "extract", "fit", "plain")


def recipe(*arguments: object) -> Measured:
    return measure(Path(__file__).with_name("recipes.py"), *arguments)


def compare(
    name: str,
    ours: Callable[[], Measured],
    limit: Callable[[], float],
    plain: Callable[[], Measured] | None,
    rounds: int,
) -> None:
    """Ours and the limit take turns, so that a change in the machine's speed reaches both."""
    runs, limits = zip(*((ours(), limit()) for _ in range(rounds)), strict=True)
    run, limit_s = statistics.median_low(runs), statistics.median_low(limits)
    each = ", ".join(f"{a.seconds / b:.2f}" for a, b in zip(runs, limits, strict=True))
    print(f"{name}: {run}; limit {limit_s:.2f} s: {run.seconds / limit_s:.2f}x (rounds: {each})")
    if plain:
        slow = plain()
        print(f"{name}, plain: {slow}: {slow.seconds / run.seconds:.1f}x")


def compare_fits(store: Path, with_plain: bool) -> None:
    ours = recipe("fit", store)
    speeds = json.loads(ours.printed)
    for way in ("sequential", "arrays") if with_plain else ():
        run = recipe("plain_fit", way, store)
        speeds[f"{way} ({run.gigabytes:.2f} GB)"] = float(run.printed)
    for way, speed in speeds.items():
        print(f"fit, {way}: {speed:,.0f} frames/s; {speed / speeds['streamed']:.2f}x of streamed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--left", nargs="*", default=[])
    parser.add_argument("--right", nargs="*", default=[])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    data, model, parts = arguments.data.resolve(), arguments.model.resolve(), arguments.parts
    settings = {"data.dir": str(data), "model.file": str(model)}
    settings |= {"model.left": arguments.left, "model.right": arguments.right}
    with tempfile.TemporaryDirectory() as name:
        config, raw = Path(name, "experiment.toml"), Path(name, "raw")
        config.write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))
        experiment = workflow.open_experiment(config)
        records = experiment.config.data.records

        def afresh(stage: str, *folders: Path) -> Measured:
            for folder in folders:
                shutil.rmtree(folder, ignore_errors=True)
            return command(stage, config)

        def writing(name: str) -> Measured:
            raw.mkdir()
            run = recipe(name, data, raw)
            shutil.rmtree(raw)
            return run

        def forward_alone() -> float:
            count = len(experiment.audio("train")) + len(experiment.audio("valid"))
            run = recipe("extract_limit", count, model, *experiment.info.stored)
            return run.seconds - float(run.printed)

        def predicting() -> Measured:
            return recipe("plain_extract", records, model, *experiment.info.stored)

        if "encode" in parts:
            compare(
                "encode",
                lambda: afresh("encode", records),
                lambda: writing("encode_limit").seconds,
                (lambda: writing("plain_encode")) if "plain" in parts else None,
                arguments.rounds,
            )
        command("encode", config)
        if "extract" in parts:
            compare(
                "extract",
                lambda: afresh("extract", records / "latents", experiment.folder),
                forward_alone,
                predicting if "plain" in parts else None,
                arguments.rounds,
            )
        if "fit" in parts:
            command("extract", config)
            store = experiment.latent_folder(experiment.info.links[0].name, "train")
            compare_fits(store, "plain" in parts)


if __name__ == "__main__":
    main()
