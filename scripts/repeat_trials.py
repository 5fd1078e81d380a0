"""Trains again and again in one process, and prints the memory and how far the weights moved."""

import argparse
import csv
import gc
import logging
import tempfile
from pathlib import Path

import psutil

from latentlink import workflow


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="a small experiment")
    parser.add_argument("--trials", type=int, default=30)
    arguments = parser.parse_args()
    logging.getLogger("latentlink").setLevel(logging.WARNING)
    sizes, weights, learnt = [], set(), 0
    with tempfile.TemporaryDirectory() as scratch:
        for trial in range(arguments.trials):
            folder = Path(scratch, str(trial))
            settings = {"run.dir": folder, "train.learning_rate": 1e-3 * (1 + trial / 30)}
            workflow.up_to_codecs(workflow.open_experiment(arguments.config, settings))
            gc.collect()
            sizes.append(psutil.Process().memory_info().rss)
            weights.add(b"".join(path.read_bytes() for path in sorted(folder.glob("*/**/*.npz"))))
            tables = (
                list(csv.DictReader(path.read_text().splitlines()))
                for path in folder.rglob("history*.csv")
            )
            learnt += all(
                rows[-1]["val_loss"] != rows[0]["val_loss"] for rows in tables if len(rows) > 1
            )
            print(f"trial {trial + 1}: {sizes[-1] / 1e6:.0f} MB", flush=True)
    print(
        f"{learnt} learnt, {len(weights)} different results, "
        f"memory last/third {sizes[-1] / sizes[2]:.3f}"
    )


if __name__ == "__main__":
    main()
