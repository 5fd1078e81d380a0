import keras
import numpy as np
import pytest
import tensorflow as tf

import latentlink as ll
from fixtures import models
from latentlink import devices, workflow
from latentlink.host import speed
from latentlink.host.forward import Forward
from latentlink.records import latents, space
from latentlink.stages import extract, extract_layers
from support import scene, shard_bytes

IMAGES = np.random.default_rng(0).normal(size=(37, 6, 6, 2)).astype(np.float32)


@pytest.fixture
def model():
    image = keras.Input((6, 6, 2))
    hidden = keras.layers.Dropout(0.5)(keras.layers.Conv2D(5, 3)(image))
    hidden = keras.layers.LayerNormalization(name="norm")(hidden)
    return keras.Model(image, keras.layers.Dense(1)(hidden))


def batches(size=8):
    return tf.data.Dataset.from_tensor_slices((IMAGES, np.zeros(37))).batch(size)


def predicted(model):
    return keras.Model(model.input, model.get_layer("norm").output).predict(batches(), verbose=0)


def joined(dataset):
    return np.concatenate([latent for latent, _ in dataset])


def test_any_model_and_a_dataset_of_unknown_length(model, tmp_path, monkeypatch):
    monkeypatch.setattr(extract_layers, "SHARD_BYTES", 3000)
    store = ll.extract(model, batches().filter(lambda *_: True), ["norm"], tmp_path, exact=True)[
        "norm"
    ]
    expected = predicted(model)
    assert len(store) == 37 and len(list(store.folder.glob("*.tfrecord"))) == 3
    np.testing.assert_array_equal(joined(store.dataset(5, shuffle=False)), expected)
    rows = expected.reshape(-1, 5)
    np.testing.assert_allclose(store.statistics.mean, rows.mean(0), atol=1e-6)
    np.testing.assert_allclose(store.statistics.std, rows.std(0), atol=1e-6)
    np.testing.assert_array_equal(store.statistics.maximum, rows.max(0))

    shuffled = store.dataset(batch_size=8, shuffle=True)
    first, second = (joined(shuffled)[:, 0, 0, 0] for _ in range(2))
    assert sorted(first) == sorted(second) == sorted(expected[:, 0, 0, 0])
    assert first.tolist() != second.tolist()

    shards = sorted(map(str, store.folder.glob("*.tfrecord")))
    feature = tf.train.Example.FromString(
        next(tf.data.TFRecordDataset(shards).as_numpy_iterator())
    ).features.feature
    assert feature["latent"].bytes_list.value[0] == expected[0].tobytes()
    assert feature["shape"].int64_list.value == [4, 4, 5]


def test_float16_and_examples_of_different_lengths(tmp_path):
    model = keras.Sequential([keras.Input((None, 2)), keras.layers.Dense(3, name="dense")])
    clips = [IMAGES.reshape(-1, 2)[None, :length] for length in (5, 9, 9, 5)]
    dataset = tf.data.Dataset.from_generator(
        lambda: clips, output_signature=tf.TensorSpec((1, None, 2))
    )
    store = ll.extract(model, dataset, "dense", tmp_path, dtype="float16")["dense"]
    assert [z.shape[:2] for z, _ in store.dataset(4, shuffle=False)] == [(1, 5), (2, 9), (1, 5)]
    np.testing.assert_allclose(store[1], model(clips[1])[0], rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(("crops", "group"), [(1, 1), (5, 1), (5, 800), (37, 800), (64, 1 << 20)])
def test_an_epoch_of_crops_has_every_frame_once(model, tmp_path, monkeypatch, crops, group):
    monkeypatch.setattr(latents, "VALUES_PER_GROUP", group)
    monkeypatch.setattr(latents, "FRAMES_PER_CROP", 4)
    store = ll.extract(model, batches(), "norm", tmp_path, exact=True)["norm"]
    dataset = store.frames(4 * crops, shuffle=False)
    sizes = [min(crops, 37 - first) for first in range(0, 37, crops)]
    assert [len(z) for z, _ in dataset] == sizes and len(dataset) == len(sizes)
    np.testing.assert_array_equal(joined(dataset), predicted(model))


def test_a_failed_extraction_keeps_the_earlier_one(model, tmp_path):
    ll.extract(model, batches(), "norm", tmp_path)
    before = shard_bytes(tmp_path)
    with pytest.raises(ll.LatentlinkError, match="NaN"):
        ll.extract(model, batches().map(lambda x, _: x * np.nan), "norm", tmp_path)
    with pytest.raises(ll.LatentlinkError, match="Did you mean 'norm'"):
        ll.extract(model, batches(), "nrom", tmp_path)
    with pytest.raises(ll.LatentlinkError, match="for ever"):
        ll.extract(model, batches().repeat(), "norm", tmp_path)
    with pytest.raises(ll.LatentlinkError, match="a device is auto, cpu"):
        ll.extract(model, batches(), "norm", tmp_path, device="cuda")
    assert shard_bytes(tmp_path) == before


def test_a_device_in_capitals_is_that_device(model, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "gpus", lambda: pytest.fail("the CPU was asked for"))
    assert len(ll.extract(model, batches(), "norm", tmp_path, device="CPU")["norm"]) == 37


def test_the_stage_gives_predicts_values(config):
    experiment = workflow.open_experiment(config, {"extract.exact": True})
    workflow.up_to_latents(experiment)
    model = models.crossed()
    audio = np.concatenate([scene((0, at))[0].reshape(2, 8000, 2) for at in range(6)]).transpose(
        0, 2, 1
    )
    encoder = keras.Model(model.input, model.get_layer("enc_right").output)
    store = ll.LatentStore(experiment.latent_folder("enc_right", "train"))
    expected = encoder.predict(models.as_model_inputs(model, audio), verbose=0)
    np.testing.assert_array_equal(joined(store.dataset(5, shuffle=False)), expected)
    assert {row.tobytes() for row in joined(store.frames(700)).reshape(-1, 12)} == {
        row.tobytes() for row in expected.reshape(-1, 12)
    }


def test_the_way_that_timing_finds_fastest_is_kept_and_gives_the_same_values(config, monkeypatch):
    plain = workflow.open_experiment(config, {"data.records": "plain"})
    workflow.up_to_latents(plain)
    real = speed.seconds_per_call

    def xla_wins(calls, threads):
        seconds = real(calls, threads)
        assert all(0 < taken < 60 for taken in seconds.values()) and len(seconds) == 3
        return {pace: 1e-9 if pace.xla else taken for pace, taken in seconds.items()}

    monkeypatch.setattr(speed, "seconds_per_call", xla_wins)
    monkeypatch.setattr(extract, "WORTH_TIMING_S", 0)
    monkeypatch.setitem(extract.BATCH_BYTES, "cpu", (5 * plain.example_bytes, 1 << 20))
    timed = workflow.open_experiment(config)
    workflow.up_to_latents(timed)
    assert devices.Pace.read(timed.latent_root / "pace.json") == devices.Pace(
        xla=True, batch_size=5
    )
    stores = (ll.LatentStore(run.latent_folder("enc_left", "train")) for run in (timed, plain))
    np.testing.assert_allclose(*map(list, stores), atol=1e-6)


def test_a_way_that_fails_or_barely_wins_is_not_chosen():
    def unsupported():
        raise tf.errors.InvalidArgumentError(None, None, "no XLA kernel")

    assert speed.seconds_per_call({"xla": unsupported}) == {"xla": np.inf}
    assert speed.fastest({"a": np.inf, "b": 1.0, "c": 0.95}) == "b"
    assert speed.fastest({"a": 1.0, "b": 0.5, "c": np.inf}) == "b"


def out_of_memory(message="OOM when allocating tensor"):
    return tf.errors.ResourceExhaustedError(None, None, message)


def test_out_of_memory_halves_the_batch_and_loses_nothing(config, model, monkeypatch):
    workflow.up_to_latents(workflow.open_experiment(config, {"data.records": "plain"}))
    real, sizes = Forward.__call__, []

    def limited(self, inputs, device):
        sizes.append(len(inputs))
        if len(sizes) > 1 and len(inputs) > 2:
            raise out_of_memory()
        return real(self, inputs, device)

    monkeypatch.setattr(Forward, "__call__", limited)
    settings = {"extract.batch_size": 8, "run.workers": 1}
    workflow.up_to_latents(workflow.open_experiment(config, settings))
    assert sizes[:4] == [8, 4, 4, 2]
    halved, plain = (
        ll.LatentStore(next(config.parent.glob(f"{name}/latents/*/enc_left/train")))
        for name in ("tfrecords", "plain")
    )
    np.testing.assert_allclose(list(halved), list(plain), atol=1e-6)
    sizes.clear()
    store = ll.extract(model, batches(), "norm", config.parent / "any")["norm"]
    np.testing.assert_allclose(joined(store.dataset(shuffle=False)), predicted(model), atol=1e-6)


def test_only_auto_leaves_the_gpu_and_a_full_disk_is_not_memory(monkeypatch):
    with pytest.raises(ll.LatentlinkError, match=r"sees .* GPUs"):
        devices.resolve("gpu:63")
    monkeypatch.setattr(devices, "gpus", lambda: ["/device:GPU:0"])

    def tries(choice, error):
        placement, seen = devices.Placement.choose(choice, 4), []

        def work():
            seen.append((str(placement), placement.batch_size))
            if placement.devices != (devices.CPU,):
                raise error
            return seen

        return placement.attempt(work)

    assert tries("auto", out_of_memory()) == [
        ("GPU:0", 4),
        ("GPU:0", 2),
        ("GPU:0", 1),
        ("CPU:0", 4),
    ]
    with pytest.raises(ll.LatentlinkError, match="Out of memory on GPU:0"):
        tries("gpu", out_of_memory())
    with pytest.raises(OSError, match="No space"):
        tries("auto", out_of_memory("shard; No space left on device"))


def test_too_little_disk_is_said_first_with_the_way_out(config, monkeypatch):
    monkeypatch.setattr(space, "MARGIN_BYTES", 1 << 60)
    with pytest.raises(ll.LatentlinkError, match=r"Not enough disk.*on_the_fly"):
        ll.run(config)
    assert not list(config.parent.glob("tfrecords/latents/**/*.tfrecord"))
