"""Runs an export as two processes joined by pipes on the test scenes, and times its codecs."""

import argparse
import os
import sys
import time
from pathlib import Path

import numpy as np

from latentlink import workflow
from latentlink.experiment import rate_name
from latentlink.link import SIDES
from latentlink.metrics.quality import si_sdr_db
from latentlink.runtime import Device
from latentlink.scoring.points import RESULTS, Results


def timed(function: object, spent: list[float]) -> object:
    class Timed:
        def __getattr__(self, name: str) -> object:
            return getattr(function, name)

        def __call__(self, *arguments: object) -> object:
            start = time.thread_time()
            result = function(*arguments)  # type: ignore[operator]
            spent.append(time.thread_time() - start)
            return result

    return Timed()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="after `latentlink run` and `latentlink export`")
    parser.add_argument("--kbps", type=float, default=8)
    arguments = parser.parse_args()
    experiment = workflow.open_experiment(arguments.config)
    pipes, scores = [os.pipe(), os.pipe()], os.pipe()
    ear = int(os.fork() == 0)
    device, store = (
        Device(experiment.folder / "export" / rate_name(arguments.kbps) / SIDES[ear]),
        experiment.audio("test"),
    )
    spent: list[float] = []
    for ends in (device.senders, device.receivers):
        ends |= {name: timed(end, spent) for name, end in ends.items()}  # type: ignore[arg-type]
    own = []
    with os.fdopen(pipes[ear][0], "rb") as incoming, os.fdopen(pipes[1 - ear][1], "wb") as outgoing:
        for clip in (store[number] for number in range(len(store))):
            output = device.run(clip.noisy[ear], incoming, outgoing)
            own.append(si_sdr_db(output, clip.clean[ear, : len(output)]))
    print(f"{SIDES[ear]}: codecs at {store.seconds / sum(spent):.1f}x real time", flush=True)
    if ear:
        os.write(scores[1], np.mean(own).tobytes())
        return
    mean = (np.mean(own) + np.frombuffer(os.read(scores[0], 8))[0]) / 2
    [point] = [
        p
        for p in Results.read(experiment.folder / RESULTS).of("codec")
        if p.target_kbps == arguments.kbps
    ]
    print(
        f"two processes: {mean:.4f} dB; evaluate: {point.si_sdr_db:.4f} dB; "
        f"TensorFlow imported: {'tensorflow' in sys.modules}"
    )


if __name__ == "__main__":
    main()
