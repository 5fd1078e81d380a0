import shutil
import tracemalloc

import numpy as np
import pytest
import soundfile
import tensorflow as tf

from latentlink import LatentlinkError, workflow
from support import RATE, project, scene, shard_bytes, write

NAMES = ("noisy_left", "noisy_right", "clean_left", "clean_right")


def encode(config, **data):
    experiment = workflow.open_experiment(config, {f"data.{key}": data[key] for key in data})
    workflow.encode(experiment)
    return experiment


def records(config, split):
    """As TensorFlow's own reader and protobuf's parser see them."""
    shards = sorted(map(str, (config.parent / "tfrecords" / split).glob("*.tfrecord")))
    parsed = (
        tf.train.Example.FromString(raw).features.feature
        for raw in tf.data.TFRecordDataset(shards).as_numpy_iterator()
    )
    return [
        (
            one["scene"].bytes_list.value[0].decode(),
            np.float32(
                [one[name].float_list.value for name in NAMES if one[name].float_list.value]
            ),
        )
        for one in parsed
    ]


def test_records_are_plain_examples_of_whole_segments(tmp_path):
    config = project(tmp_path, samples=19_000)
    (tmp_path / "data/test/S1_target.wav").unlink()
    manifest = encode(config).audio("train").manifest
    assert manifest.unused_seconds == 6 * 3000 / RATE
    train = records(config, "train")
    assert [name for name, _ in train] == [f"S{at // 2}" for at in range(12)]
    np.testing.assert_array_equal(train[7][1], np.hstack(scene((0, 3), 19_000)).T[:, 8000:16_000])
    assert [ears.shape for _, ears in records(config, "test")] == [(4, 19_000), (2, 19_000)]


LAYOUTS = {
    "words": ("{split}/{scene}_Noisy.WAV", "{split}/{scene}_CLEAN.wav"),
    "prefix": ("{split}/mixture-{scene}.wav", "{split}/target-{scene}.wav"),
    "folders": ("{split}/mix/{scene}.wav", "{split}/clean/{scene}.wav"),
    "nested": ("{split}/clean é [1]/{scene}_mix.wav", "{split}/clean é [1]/{scene}_target.wav"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_layouts_give_the_same_records(config, layout):
    encode(config)
    root = config.parent / "noisy corpus"
    for path in (config.parent / "data").rglob("*.wav"):
        name, role = path.stem.split("_")
        split = {"valid": "dev", "test": "eval"}.get(path.parent.name, "train")
        copy = root / LAYOUTS[layout][role == "target"].format(split=split, scene=name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
        copy.with_name(f"._{copy.name}").write_bytes(b"litter")
    encode(config, dir=root, records="other")
    contents = [
        [found[name] for name in sorted(found)]
        for found in map(shard_bytes, (config.parent / "other", config.parent / "tfrecords"))
    ]
    assert contents[0] == contents[1]


@pytest.mark.parametrize("mixed", ["mixed", "mix"])
def test_a_clarity_layout_stops_with_the_lines_that_settle_it(tmp_path, mixed):
    config = project(tmp_path, counts=(0, 0, 0))
    endings = [f"{role}_CH{at}" for role in (mixed, "target", "interferer") for at in range(4)]
    for split in ("train", "dev"):
        for level, ending in enumerate([*endings, "target_anechoic", "target", "hr"]):
            write(
                tmp_path / f"data/{split}/scenes/S06001_{ending}.wav",
                np.full((30_000, 2), level / 16),
                44_100,
            )
    with pytest.raises(
        LatentlinkError, match=rf'mixed = "\*_{mixed}_CH1.wav"\s+target = "\*_target_CH1.wav"'
    ):
        encode(config)
    encode(config, mixed=f"*_{mixed}_CH1.wav", target="*_target_CH1.wav")
    [(name, ears)] = records(config, "train")
    assert name == "S06001"
    assert ears[:, 4000] == pytest.approx([1 / 16, 1 / 16, 5 / 16, 5 / 16], abs=1e-4)


def test_all_faults_come_in_one_message_and_are_skipped_only_on_request(tmp_path):
    config, train = project(tmp_path, counts=(8, 1, 1)), tmp_path / "data/train"
    audio = scene(0)[0]
    (train / "S0_target.wav").unlink()
    write(train / "S1_mixed.wav", audio[:, 0])
    write(train / "S2_mixed.wav", np.hstack([audio, audio]))
    write(train / "S3_target.wav", np.where(np.arange(RATE)[:, None] == 15_999, np.nan, audio))
    write(train / "S4_target.wav", audio[:9000])
    (train / "S5_mixed.wav").write_bytes((train / "S5_mixed.wav").read_bytes()[:-64])
    write(train / "S6_target.wav", np.vstack([audio, audio[:120]]))
    with pytest.raises(LatentlinkError) as caught:
        encode(config)
    for at, cause in enumerate(
        ("no target", "mono", "4 channels", "NaN", "far apart", "cut short")
    ):
        assert any(f"S{at}_" in line and cause in line for line in str(caught.value).split("\n"))
    assert not list((tmp_path / "tfrecords").rglob("manifest.json"))
    manifest = encode(config, skip_bad=True, channels=[2, 3]).audio("train").manifest
    assert (len(manifest.skipped), manifest.trimmed_pairs) == (5, 1)
    assert {name for name, _ in records(config, "train")} == {"S2", "S6", "S7"}


def test_held_out_scenes_stay_as_the_corpus_grows(tmp_path):
    held = []
    for count in (20, 40):
        config = project(tmp_path, counts=(count, 0, 0), samples=8000)
        encode(config, valid_share=0.3)
        train, valid = (
            {name for name, _ in records(config, split)} for split in ("train", "valid")
        )
        assert len(train | valid) == len(train) + len(valid) == count
        held.append(valid)
    assert held[0] == {name for name in held[1] if int(name[1:]) < 20}


def test_an_empty_split_is_refused(config):
    with pytest.raises(LatentlinkError, match="train split is empty: no scene lasts"):
        encode(config, duration=3)


def test_existing_tfr_files_stand_in_for_wavs(tmp_path):
    config, ears = project(tmp_path, counts=(0, 0, 0)), np.hstack(scene(0, 8000)).T
    (tmp_path / "data").mkdir()
    lists = {
        name: tf.train.Feature(float_list=tf.train.FloatList(value=ear))
        for name, ear in zip(NAMES, ears, strict=True)
    }
    for split in ("train", "valid", "test"):
        with tf.io.TFRecordWriter(str(tmp_path / f"data/{split}.tfr")) as writer:
            writer.write(
                tf.train.Example(features=tf.train.Features(feature=lists)).SerializeToString()
            )
    encode(config)
    np.testing.assert_array_equal(records(config, "valid")[0][1], ears)


def test_a_long_recording_takes_little_memory(config):
    for role in ("mixed", "target"):
        with soundfile.SoundFile(
            config.parent / f"data/train/long_{role}.wav", "w", RATE, 2, "PCM_U8"
        ) as file:
            for _ in range(600):
                file.write(np.full((RATE, 2), 0.25))
    tracemalloc.start()
    store = encode(config).audio("train")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(store) == 12 + 1200
    assert peak < 20e6  # The pair is 154 MB as floats.
