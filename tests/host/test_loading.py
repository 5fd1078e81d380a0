import importlib.util
import os
import subprocess
import sys

import keras
import numpy as np
import pytest

import latentlink as ll
from fixtures import models
from latentlink import workflow
from support import MODELS, ROOT, project, scene, si_sdr

OLD = ROOT / "tests/fixtures/old_model.py"
SAMPLES = 8010


def from_file(path, **more):
    return {"model.builder": None, "model.file": path} | {f"model.{k}": v for k, v in more.items()}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A config for a Keras 2 checkpoint, and what tf-keras itself makes of the test scenes."""
    folder = tmp_path_factory.mktemp("old")
    config = project(folder, samples=SAMPLES)
    np.save(folder / "in.npy", [scene((2, at), SAMPLES)[0].T for at in range(2)])
    files = [folder / name for name in ("old.h5", "in.npy", "out.npy")]
    subprocess.run(
        [sys.executable, OLD, *files], env=os.environ | {"TF_USE_LEGACY_KERAS": "1"}, check=True
    )
    settings = {
        "model.builder": f"{OLD}:build",
        "model.args.samples": SAMPLES,
        "model.weights": files[0],
    }
    return ll.Config.load(config, settings | {"data.duration": SAMPLES / 16_000}), np.load(files[2])


def test_a_keras_2_checkpoint_scores_what_it_scores_under_tf_keras(old):
    config, enhanced = old
    scores = [
        si_sdr(enhanced[at, ear], scene((2, at), SAMPLES)[1][:, ear])
        for at in (0, 1)
        for ear in (0, 1)
    ]
    experiment = workflow.open_experiment(config, {"train.kbps": [16], "train.steps": 4})
    workflow.up_to_codecs(experiment)
    results = workflow.up_to_results(experiment)
    assert results.of("uncompressed")[0].si_sdr_db == pytest.approx(np.mean(scores), abs=0.001)
    assert [link.frame_shape for link in results.links] == [(8, 3), (8, 3)]
    assert results.of("mse_autoencoder")[0].kbps == pytest.approx(8 * 2 * 32 * 0.5)


def test_without_the_extra_it_says_what_to_install(old, tmp_path, monkeypatch):
    real = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *rest: (name != "tf_keras" and real(name, *rest)) or None,
    )
    with pytest.raises(ll.LatentlinkError, match=r"\[legacy\]"):
        ll.run(old[0], {"run.dir": tmp_path})


def test_raw_variables_that_no_weights_filled_are_refused(old, tmp_path):
    from fixtures import old_model

    old_model.build(SAMPLES).save_weights(tmp_path / "new.weights.h5")
    with pytest.raises(ll.LatentlinkError, match=r"did not fill[\s\S]*gain"):
        ll.run(old[0], {"run.dir": tmp_path, "model.weights": tmp_path / "new.weights.h5"})


def test_custom_layers_load_given_their_module(config):
    model, path = models.crossed(models.Gain), config.with_name("custom.keras")
    model.save(path)
    with pytest.raises(ll.LatentlinkError, match=r"model\.module"):
        ll.run(config, from_file(path))
    host = workflow.open_experiment(config, from_file(path, module=str(MODELS))).host()
    audio = scene(0)[0].T[None]
    expected = models.as_ears(model.predict(models.as_model_inputs(model, audio), verbose=0))
    np.testing.assert_allclose(host(audio), expected, atol=1e-6)


def test_code_in_a_model_file_is_never_run(config):
    models.crossed(lambda: keras.layers.Lambda(lambda x: x * 2)).save(config.with_name("l.keras"))
    with pytest.raises(ll.LatentlinkError, match="safe mode"):
        ll.run(config, from_file("l.keras"))


def test_embedded_autoencoders_take_effect_in_a_model_that_was_traced(config):
    model = models.with_autoencoders()
    inputs = models.as_model_inputs(model, scene(0)[0].T[None])
    bypassed = model.predict(inputs, verbose=0)
    workflow.up_to_codecs(workflow.open_experiment(config, model=model))
    np.testing.assert_array_equal(model.predict(inputs, verbose=0), bypassed)

    folder = config.parent / "runs/first/autoencoders"
    ll.load_autoencoders(model, folder)
    layer = model.get_layer
    with np.load(folder / "AE_enc_right/weights.npz") as stored:
        code = layer("enc_right")(inputs[1]).numpy() @ stored["down/kernel"] + stored["down/bias"]
        heard = code @ stored["up/kernel"] + stored["up/bias"]
    expected = layer("dec_left")(np.concatenate([layer("enc_left")(inputs[0]), heard], -1))
    np.testing.assert_allclose(model.predict(inputs, verbose=0)[0], expected, atol=1e-5)
    assert np.abs(expected - bypassed[0]).max() > 1e-3
