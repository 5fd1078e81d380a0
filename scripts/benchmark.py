"""Times each stage beside its plain recipe and its limit, as whole processes.

DATA holds train/, valid/ and test/ with *_mixed.wav and *_target.wav. Run nothing beside it.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

PARTS = ("encode", "extract", "fit", "plain", "tenth", "later")
SHORT_RUN = """
[train]
steps = 50
xla = true
epochs = 1
[evaluate]
peer_curves = false
loss = []
delay_ms = []
"""


class Measured(NamedTuple):
    seconds: float
    gigabytes: float
    printed: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.gigabytes:.2f} GB"


def measure(*arguments: object) -> Measured:
    os.sync()  # So that no process pays for the writes of the one before it.
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=out, stderr=errors
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0)
        errors.seek(0)
        if status:
            sys.exit(errors.read())
        return Measured(seconds, usage.ru_maxrss * 1024 / 1e9, out.read())


def recipe(*arguments: object) -> Measured:
    return measure(Path(__file__).with_name("recipes.py"), *arguments)


def stage(name: str, folder: Path) -> Measured:
    return measure("-m", "latentlink", name, folder / "experiment.toml")


def project(folder: Path, arguments: argparse.Namespace, every: int) -> Path:
    for split in ("train", "valid", "test"):
        (folder / "data" / split).mkdir(parents=True)
        for mixed in sorted((arguments.data / split).resolve().glob("*_mixed.wav"))[::every]:
            for name in (mixed.name, mixed.name.replace("_mixed", "_target")):
                (folder / "data" / split / name).symlink_to(mixed.with_name(name))
    model = {
        "file": str(arguments.model.resolve()),
        "left": arguments.left,
        "right": arguments.right,
    }
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in model.items())
    (folder / "experiment.toml").write_text(f"[model]\n{lines}{SHORT_RUN}")
    return folder


def compare(name: str, ours: Measured, plain: Measured | None, limit_s: float) -> None:
    line = f"{name}: {ours}; limit {limit_s:.2f} s ({ours.seconds / limit_s:.2f}x)"
    print(line + (f"; plain {plain} ({plain.seconds / ours.seconds:.1f}x)" if plain else ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--left", nargs="*", default=[])
    parser.add_argument("--right", nargs="*", default=[])
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=PARTS,
        default=PARTS,
        help="plain: the plain recipes; tenth: a tenth of the data too; later: train to report",
    )
    arguments = parser.parse_args()
    parts, ours = set(arguments.parts), {}
    with tempfile.TemporaryDirectory() as name:
        whole, raw = project(Path(name, "whole"), arguments, 1), Path(name, "raw")
        raw.mkdir()
        ours["encode"] = stage("encode", whole)
        if "encode" in parts:
            limit = recipe("encode_limit", whole / "data", raw)
            plain = recipe("plain_encode", whole / "data", raw) if "plain" in parts else None
            compare("encode", ours["encode"], plain, limit.seconds)
            shutil.rmtree(raw)
        if parts & {"extract", "fit", "later"}:
            ours["extract"] = stage("extract", whole)
            links = [
                link["name"]
                for link in json.loads((whole / "runs/first/model.json").read_text())["links"]
            ]
        if "extract" in parts:
            manifests = (
                whole / "tfrecords" / split / "manifest.json" for split in ("train", "valid")
            )
            count = sum(
                run[0]
                for path in manifests
                for shard in json.loads(path.read_text())["shards"]
                for run in shard["runs"]
            )
            limit = recipe("extract_limit", count, arguments.model, *links)
            plain = (
                recipe("plain_extract", whole / "tfrecords", arguments.model, *links)
                if "plain" in parts
                else None
            )
            compare("extract", ours["extract"], plain, limit.seconds - float(limit.printed))
        if "fit" in parts:
            [store] = whole.glob(f"tfrecords/latents/*/{links[0]}/train")
            fits = {
                way: recipe("fit", way, store)
                for way in ("streamed", "memory", "sequential", "arrays")
            }
            for way, run in fits.items():
                ratio = float(fits["streamed"].printed) / float(run.printed)
                print(
                    f"fit, {way}: {float(run.printed):,.0f} frames/s, {run.gigabytes:.2f} GB; "
                    f"streamed is {ratio:.2f}x as fast"
                )
        if "later" in parts:
            ours |= {command: stage(command, whole) for command in ("train", "evaluate", "report")}
            print(f"run with nothing to do: {stage('run', whole)}")
            print(f"--help: {measure('-m', 'latentlink', '--help')}")
        tenth = project(Path(name, "tenth"), arguments, 10) if "tenth" in parts else None
        for command, large in ours.items():
            if tenth:
                small = stage(command, tenth)
                growth = f"{large.seconds / small.seconds:.1f}x the time, "
                growth += f"{large.gigabytes / small.gigabytes:.2f}x the memory"
                print(f"{command}: {large}; on a tenth {small}: {growth}")
            elif command not in parts:
                print(f"{command}: {large}")


if __name__ == "__main__":
    main()
