import os
import random
import re
import signal
import subprocess
import sys
import threading
import time
from unittest.mock import patch

import pytest
from dask.sizeof import sizeof
from distributed import Client, LocalCluster

import latentlink as ll
from fixtures import models
from latentlink import workflow
from latentlink.stages import encode, extract
from support import MODELS, project, shard_bytes

COUNTED = f"""
import os, runpy

def build():
    with open(os.path.join(os.path.dirname(__file__), "builds.txt"), "a") as builds:
        print(os.getpid(), file=builds)
    return runpy.run_path({str(MODELS)!r})["crossed"]()
"""


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler and two worker processes, all on the loopback address."""
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=0, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        line = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            local.scheduler_address,
            "--host",
            "127.0.0.1",
        ]
        line += [
            "--no-nanny",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            "--nthreads",
            "1",
            "--local-directory",
            tmp_path,
        ]
        workers = [subprocess.Popen(line, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=120)
            yield local.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_workers_give_a_local_runs_results_though_one_is_killed(tmp_path, cluster, monkeypatch):
    address, workers = cluster
    monkeypatch.setattr(encode, "SHARD_SOURCE_BYTES", 1)
    monkeypatch.setattr(extract, "SHARD_BYTES", 1)
    config = project(tmp_path, counts=(30, 2, 2))
    (tmp_path / "counted.py").write_text(COUNTED)
    text = re.sub("builder = .*", 'builder = "counted.py:build"', config.read_text())
    config.write_text(text + "[sweep]\nargs.size = [2]\n")
    spread = {"run.scheduler": address, "run.dir": "spread", "data.records": "shared"}

    def kill_midway():
        deadline = time.time() + 200
        while not any(tmp_path.glob("shared/latents/*/*/train/00005*")) and time.time() < deadline:
            time.sleep(0.005)
        os.kill(workers[0].pid, signal.SIGKILL)

    killer = threading.Thread(target=kill_midway, daemon=True)
    killer.start()
    points = []
    for settings in (spread, {}):
        experiment = workflow.open_experiment(config, settings)
        workflow.up_to_codecs(experiment)
        [swept] = ll.sweep(config, settings | {"train.builder": f"{MODELS}:small_autoencoder"})
        points.append((workflow.up_to_results(experiment).points, swept.si_sdr_db))
    assert [worker.poll() for worker in workers] == [-signal.SIGKILL, None]
    assert shard_bytes(tmp_path / "shared") == shard_bytes(tmp_path / "tfrecords")
    assert points[0] == points[1]
    builds = (tmp_path / "builds.txt").read_text().split()
    assert builds.count(str(workers[1].pid)) == 1


def test_dasks_own_draws_leave_a_seeded_model_alone(config):
    def build():
        random.seed(1)
        sizeof(list(range(1000)))
        drawn.append(random.random())
        return models.crossed()

    drawn = []
    with patch.object(models, "probed", build, create=True):
        assert workflow.open_experiment(config, {"model.builder": "fixtures.models:probed"}).info
    assert drawn == [random.Random(1).random()]
