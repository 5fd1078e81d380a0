import logging
import resource
import shutil
import subprocess
import sys
import threading

import pytest

import latentlink as ll
from latentlink import cleaning, inspection, workflow
from latentlink.records import tfrecord
from support import ROOT, command, scene, shard_bytes, write


def written(config):
    """Which stages' files there are, and when each was written."""
    root = config.parent
    patterns = {
        "train audio": "tfrecords/train/*.tfrecord",
        "test audio": "tfrecords/test/*.tfrecord",
        "latents": "tfrecords/latents/**/*.tfrecord",
        "autoencoders": "runs/first/autoencoders/*/weights.npz",
        "results": "runs/first/results.json",
    }
    return {
        name: {(path, path.stat().st_mtime_ns) for path in root.glob(pattern)}
        for name, pattern in patterns.items()
    }


def update(config, settings=None):
    before, experiment = written(config), workflow.open_experiment(config, settings)
    workflow.up_to_codecs(experiment)
    workflow.up_to_results(experiment)
    return {name for name, files in written(config).items() if files != before[name]}


def test_a_change_makes_exactly_its_dependents_stale(config):
    data, trained = config.parent / "data", {"autoencoders", "results"}
    update(config)
    assert update(config) == set()
    write(data / "test/S0_mixed.wav", scene(40)[0])
    assert update(config) == {"test audio", "results"}
    (data / "train/S0_mixed.wav").touch()
    assert update(config) == {"train audio"}
    write(data / "train/S0_mixed.wav", scene(41)[0])
    assert update(config) == {"train audio", "latents", *trained}
    assert update(config, {"train.bottleneck": 2}) == trained
    assert update(config, {"train.bottleneck": 2, "extract.dtype": "float16"}) == {
        "latents",
        *trained,
    }

    [replaced, *_] = folders = sorted((config.parent / "runs/first/replaced").iterdir())
    (replaced / "notes.txt").write_text("mine")
    experiment, before = workflow.open_experiment(config), written(config)
    assert "stale" in next(cleaning.clean(experiment, dry_run=True, trained=False))
    assert written(config) == before
    list(cleaning.clean(experiment, dry_run=False, trained=False))
    assert list(experiment.latent_root.parent.iterdir()) == [experiment.latent_root]
    assert len(folders) == 3 and all(
        (folder / "enc_left/weights.npz").exists() for folder in folders
    )
    list(cleaning.clean(experiment, dry_run=False, trained=True))
    assert list(replaced.parent.rglob("*")) == [replaced, replaced / "notes.txt"]


@pytest.mark.parametrize("harm", ["cut at a record", "changed", "missing"])
def test_a_harmed_shard_is_named_and_rebuilt(config, harm):
    experiment = workflow.open_experiment(config)
    workflow.up_to_latents(experiment)
    whole, folder = shard_bytes(config.parent), experiment.latent_folder("enc_left", "train")
    store = ll.LatentStore(folder)
    for path in (
        next(folder.glob("*.tfrecord")),
        next(experiment.audio_folder("train").glob("*.tfrecord")),
    ):
        content, [*_, (last, _)] = path.read_bytes(), tfrecord.spans(path)
        if harm == "missing":
            path.unlink()
        else:
            path.write_bytes(
                content[:last] if harm != "changed" else content[:-99] + b"?" + content[-98:]
            )
        with pytest.raises(ll.LatentlinkError, match=path.name):
            list(inspection.inspect(config.parent / "tfrecords"))
    with pytest.raises(ll.LatentlinkError, match="made again"):
        store.dataset()
    workflow.up_to_latents(experiment)
    assert shard_bytes(config.parent) == whole


def test_a_full_disk_is_reported_as_that_and_harms_nothing(config):
    command("encode", config)
    before = shard_bytes(config.parent)
    write(config.parent / "data/train/S0_mixed.wav", scene(40)[0])
    message = command(
        "encode",
        config,
        status=2,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    assert "disk is full" in message and "memory" not in message
    assert shard_bytes(config.parent) == before
    assert not list(config.parent.rglob("*.partial"))


def test_a_second_run_waits(config, caplog):
    waiting = threading.Event()
    caplog.handler.addFilter(lambda record: record.levelno < logging.WARNING or waiting.set())
    second = threading.Thread(target=workflow.up_to_codecs, args=[workflow.open_experiment(config)])
    with workflow.open_experiment(config).writing():
        second.start()
        assert waiting.wait(30)
        assert not (config.parent / "tfrecords").exists()
    second.join()
    assert len(written(config)["autoencoders"]) == 2


def test_other_peoples_files_are_never_overwritten(config):
    for name in ("runs/first/results.json", "tfrecords/train/manifest.json"):
        path = config.parent / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")
        with pytest.raises(ll.LatentlinkError, match="not written by latentlink"):
            ll.run(config)
        assert path.read_text() == "{}"
        path.unlink()


def test_records_outlive_their_wavs_but_not_their_settings(config):
    command("encode", config)
    shutil.rmtree(config.parent / "data")
    assert "latents" in update(config)
    with pytest.raises(ll.LatentlinkError, match="another sample_rate or duration"):
        update(config, {"data.duration": 0.25})


def script(name, *arguments):
    done = subprocess.run(
        [sys.executable, ROOT / "scripts" / name, *map(str, arguments)],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_kills_are_resumed_to_the_same_run(config):
    assert "2 kills, 0 differences" in script("kill_and_resume.py", config, "--kills", 2)


def test_mutated_files_are_refused_or_right():
    assert "3000 mutants" in script("mutate_files.py", "--count", 3000)
