"""Kills `latentlink run` at random moments, resumes it, and compares it with an unharmed run.

Each run is killed a few times. A kill is aimed at a stage, by waiting for the log line that ends
the stage before it, and then comes after a random part of the time that the stage took.
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

# What a stage says once it is over, whether it did its work or found it done.
ENDS = ("encode: test", "extract:", "train: autoencoders", "kbit/s", "evaluate:", "report:")
STAGES = ("encode", "extract", "autoencoders", "codecs", "evaluate", "report")
COMPARED = ("*.tfrecord", "arrays.bin", "codec.json", "history*.csv", "results.json", "scenes.csv")


def start(config: Path, folder: Path) -> subprocess.Popen[str]:
    settings = ["--set", f"run.dir={folder / 'run'}", "--set", f"data.records={folder / 'records'}"]
    line = [sys.executable, "-m", "latentlink", "run", str(config), *settings]
    return subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def wait_for(process: subprocess.Popen[str], text: str) -> bool:
    assert process.stderr
    return any(text in line for line in process.stderr)


def contents(folder: Path) -> dict[Path, bytes]:
    files = (path for pattern in COMPARED for path in folder.rglob(pattern))
    return {path.relative_to(folder): path.read_bytes() for path in files}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="a small experiment with at most one rate")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--per-run", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    generator, hits, differences = random.Random(arguments.seed), Counter[str](), 0
    with tempfile.TemporaryDirectory() as scratch:
        process, marks = start(arguments.config, Path(scratch, "whole")), [time.time()]
        assert process.stderr
        lines = [(line, time.time()) for line in process.stderr]
        if process.wait():
            sys.exit("".join(line for line, _ in lines))
        present = [
            (stage, end)
            for stage, end in zip(STAGES, ENDS, strict=True)
            if any(end in line for line, _ in lines)
        ]
        marks += [next(at for line, at in lines if end in line) for _, end in present]
        seconds = [later - earlier for earlier, later in pairwise(marks)]
        expected = contents(Path(scratch, "whole"))
        while hits.total() < arguments.kills:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            count = min(arguments.per_run, arguments.kills - hits.total())
            for place in sorted(generator.choices(range(len(present)), k=count)):
                process = start(arguments.config, folder)
                if place:
                    wait_for(process, present[place - 1][1])
                time.sleep(generator.uniform(0, seconds[place]))
                sent = generator.choice([signal.SIGKILL] * 3 + [signal.SIGINT])
                process.send_signal(sent)
                said = process.communicate()[1]
                if process.returncode > 0 and sent == signal.SIGKILL:
                    sys.exit(f"A resumed run failed:\n{said}")
                hits[present[place][0]] += process.returncode != 0
            process = start(arguments.config, folder)
            said = process.communicate()[1]
            found = contents(folder)
            wrong = [
                str(name)
                for name in expected.keys() | found.keys()
                if expected.get(name) != found.get(name)
            ]
            if process.returncode or wrong:
                print(said, *wrong, sep="\n")
                differences += 1
    print(f"{hits.total()} kills, {differences} differences. Aimed at: {dict(hits)}")
    sys.exit(differences > 0)


if __name__ == "__main__":
    main()
