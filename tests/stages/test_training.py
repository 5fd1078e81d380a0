import csv
import json
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import latentlink as ll
from fixtures import models
from latentlink import workflow
from latentlink.training import fitting
from support import MODELS, ROOT, scene, si_sdr

CODECS = {"train.kbps": [16], "train.steps": 50, "train.batch_size": 2, "train.epochs": 1}


def train(config, settings, model=None):
    experiment = workflow.open_experiment(config, settings, model)
    workflow.up_to_codecs(experiment)
    return experiment


def history(path):
    return [
        {name: float(row[name]) for name in row}
        for row in csv.DictReader(path.read_text().splitlines())
    ]


def arrays(folder):
    with np.load(folder) as stored:
        return np.concatenate([stored[name].ravel() for name in stored.files])


def test_the_default_autoencoder_reaches_the_pca_bound(config):
    experiment = train(config, {"train.bottleneck": 4, "train.epochs": 10})
    store = ll.LatentStore(experiment.latent_folder("enc_left", "train"))
    rows = np.concatenate([store[at] for at in range(len(store))])
    variances = np.linalg.svd(rows - rows.mean(0), compute_uv=False) ** 2
    # It starts at its optimum, so it stops after `patience` epochs.
    _, last = history(experiment.autoencoder_folder / "enc_left/history.csv")
    assert last["loss"] == pytest.approx(variances[4:].sum() / variances.sum(), rel=0.03)


def test_eager_shows_real_tensors_and_gives_the_graphs_losses(config):
    hooks = config.with_name("hooks.py")
    hooks.write_text(
        "import keras, tensorflow as tf\n"
        "def term(autoencoder, batch):\n"
        "    if tf.executing_eagerly():\n"
        "        open(__file__ + '.seen', 'w').write(str(batch.numpy().shape))\n"
        "    return 0.1 * tf.reduce_mean(autoencoder(0 * batch) ** 2)\n"
        "def callbacks():\n"
        "    return [keras.callbacks.LearningRateScheduler(lambda epoch: 0.02 / (1 + epoch))]\n"
    )
    settings = {"train.builder": f"{MODELS}:small_autoencoder", "train.optimizer": "RMSprop"}
    settings |= {
        "train.losses": "hooks.py:term",
        "train.callbacks": "hooks.py:callbacks",
        "train.constraint_weight": 1,
    }
    found = []
    for eager in (False, True):
        experiment = train(config, settings | {"train.eager": eager, "run.dir": f"run{eager}"})
        found.append(history(experiment.autoencoder_folder / "enc_left/history.csv"))
        assert hooks.with_suffix(".py.seen").exists() == eager
    assert [row["learning_rate"] for row in found[0]] == pytest.approx([0.02, 0.01])
    assert found[0] == [pytest.approx(row, rel=1e-4) for row in found[1]]


def test_a_soft_constraint_gets_fresh_points_within_the_bounds():
    seen = []

    def violation(autoencoder, points):
        seen.append(points.numpy())
        return 0 * points + 2

    model = ll.Autoencoder(
        keras.layers.Dense(2), [ll.SoftConstraint([0, 10], [1, 12], violation, weight=0.5)]
    )
    model.compile("sgd", run_eagerly=True)
    logs = model.fit(*[np.zeros((4, 8, 2), "f4")] * 2, batch_size=2, verbose=0).history
    assert logs["loss"][0] - logs["mse"][0] == pytest.approx(0.5 * 2**2)
    assert not np.array_equal(seen[-1], seen[-2])
    assert seen[-1].min((0, 1)) == pytest.approx([0, 10], abs=0.05)
    assert seen[-1].max((0, 1)) == pytest.approx([1, 12], abs=0.05)


def test_an_interrupted_training_ends_with_the_same_bytes(config, monkeypatch):
    settings = CODECS | {
        "train.loss": 0.1,
        "train.burst": 2,
        "train.delay_ms": 1,
        "train.max_packet_bytes": 9,
    }
    whole = train(config, settings | {"run.dir": "whole"})
    real, saves = fitting.Keeper._save, []

    def interrupt(keeper):
        real(keeper)
        saves.append(keeper._plan.label)
        if saves.count("codecs 16kbps tuning") == 1 and "tuning" in saves[-1]:
            raise KeyboardInterrupt

    monkeypatch.setattr(fitting.Keeper, "_save", interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(config, settings)
    resumed = train(config, settings)
    assert saves.count("codecs 16kbps tuning") == 2
    for name in ("enc_left/arrays.bin", "enc_right/codec.json"):
        assert (resumed.codec_folder(16) / name).read_bytes() == (
            whole.codec_folder(16) / name
        ).read_bytes()
    assert workflow.up_to_results(resumed).of("codec")[0].peak_packet_bytes == 9


def test_divergence_stops_with_its_cause_and_keeps_finite_weights(config):
    settings = {
        "train.builder": f"{MODELS}:small_autoencoder",
        "train.optimizer": "sgd",
        "train.learning_rate": 1e6,
    }
    with pytest.raises(ll.LatentlinkError, match=r"diverged.*learning_rate.*best weights"):
        train(config, settings)
    folder = config.parent / "runs/first/autoencoders"
    assert np.abs(arrays(folder / "enc_left/weights.npz")).max() < 1
    assert not (folder / "manifest.json").exists()


def test_on_the_fly_stores_nothing_and_trains_the_same(config):
    settings = {"train.builder": f"{MODELS}:small_autoencoder"}
    live = train(config, settings | {"extract.on_the_fly": True, "run.dir": "live"})
    assert not (config.parent / "tfrecords/latents").exists()
    weights = [
        arrays(run.autoencoder_folder / "enc_left/weights.npz")
        for run in (live, train(config, settings))
    ]
    np.testing.assert_allclose(*weights, atol=1e-5)


def test_a_one_way_model_on_the_fly_against_the_clean_target(config):
    settings = CODECS | {
        "train.target": "clean",
        "extract.on_the_fly": True,
        "train.side_inputs": False,
    }
    experiment = train(config, settings, models.one_way())
    [point] = workflow.up_to_results(experiment).of("codec")
    assert list(point.link_kbps) == ["enc_left"]
    assert point.kbps == pytest.approx(16, rel=0.1)
    assert ll.Codec.load(experiment.codec_folder(16) / "enc_left").side_inputs == ()


def test_a_recurrent_model_of_one_length_is_scored_in_windows_and_exported(config):
    model = models.crossed(lambda: keras.layers.GRU(8, return_sequences=True), length=3200)
    settings = CODECS | {"train.steps": 2}
    [point] = workflow.up_to_results(train(config, settings, model)).of("uncompressed")
    free, scores = models.recurrent(), []
    for noisy, clean in (scene((2, at)) for at in range(2)):
        output = models.as_ears(
            free.predict(models.as_model_inputs(free, noisy.T[None]), verbose=0)
        )[0]
        scores += [si_sdr(output[ear], clean[:, ear]) for ear in (0, 1)]
    assert point.si_sdr_db == pytest.approx(np.mean(scores), abs=0.3)  # At about -36 dB.
    [folder] = ll.export(config, settings, model=model)
    assert json.loads((folder / "left/device.json").read_text())["window_samples"] == 3200


def test_a_sweep_ranks_resumes_and_survives_divergence(config):
    grid = "[sweep]\nargs.size = [1, 12]\ntrain.learning_rate = [0.01, 1e6]\n"
    config.write_text(config.read_text() + grid)
    settings = {"train.builder": f"{MODELS}:small_autoencoder", "train.batch_size": 1}
    rows = ll.sweep(config, settings)
    assert [row.rank for row in rows] == [1, 2, None, None]
    assert rows[0].si_sdr_db >= rows[1].si_sdr_db
    assert {row.settings["args.size"]: row.kbps for row in rows[:2]} == {1: 32, 12: 384}
    stamps = {
        path: path.stat().st_mtime_ns
        for row in rows[:2]
        for path in (config.parent / row.folder).rglob("*.npz")
    }
    assert ll.sweep(config, settings)[:2] == rows[:2]
    assert len(stamps) == 4 and stamps == {path: path.stat().st_mtime_ns for path in stamps}
    assert len(list((config.parent / "tfrecords/latents").iterdir())) == 1


def test_two_logical_devices_give_one_devices_weights(config):
    script = ROOT / "tests/fixtures/two_devices.py"
    done = subprocess.run([sys.executable, script, config], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "tensors on CPU:1, CPU:2" in done.stderr and "trained on CPU:1, CPU:2" in done.stderr
    for name in ("autoencoders/enc_left/weights.npz", "codecs/16kbps/training.npz"):
        one, two = (arrays(config.parent / run / name) for run in ("gpu0", "gpu0,1"))
        np.testing.assert_allclose(one, two, atol=2e-5)


def test_out_of_memory_in_training_halves_the_batch(config, monkeypatch):
    real, steps = keras.Model.fit, []

    def limited(model, data, **options):
        steps.append(len(data))
        if len(data) < 3:
            raise tf.errors.ResourceExhaustedError(None, None, "OOM")
        return real(model, data, **options)

    monkeypatch.setattr(keras.Model, "fit", limited)
    train(config, {"train.builder": f"{MODELS}:small_autoencoder"})
    assert steps == [2, 3, 3]


def test_an_autoencoders_own_train_step_is_the_one_that_runs(config):
    experiment = train(
        config, {"train.builder": f"{MODELS}:OwnStep", "train.epochs": 1, "train.batch_size": 4}
    )
    assert arrays(experiment.autoencoder_folder / "enc_left/weights.npz").tolist() == [12 / 4]


def test_a_model_without_a_gradient_at_zero_still_gets_codecs(config):
    experiment = train(config, CODECS | {"train.steps": 4}, models.rooted())
    assert workflow.up_to_results(experiment).of("codec")[0].fidelity_db > 3
