"""What benchmark.py compares latentlink with: each stage's plain recipe, and its limit.

Usage: recipes.py NAME ARGUMENT...   Each runs as a process of its own.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

RATE, SEGMENT = 16_000, 64_000
NAMES = ("noisy_left", "noisy_right", "clean_left", "clean_right")


def pairs(data: str, *splits: str) -> list[tuple[Path, Path]]:
    mixtures = (path for split in splits for path in sorted(Path(data, split).glob("*_mixed.wav")))
    return [(path, path.with_name(path.name.replace("_mixed", "_target"))) for path in mixtures]


def plain_encode(data: str, out: str) -> None:
    import librosa
    import tensorflow as tf

    with tf.io.TFRecordWriter(f"{out}/all.tfr") as writer:
        for pair in pairs(data, "train", "valid", "test"):
            ears = np.vstack([librosa.load(path, sr=RATE, mono=False)[0] for path in pair])
            for start in range(0, ears.shape[1] - SEGMENT + 1, SEGMENT):
                lists = (tf.train.FloatList(value=ear[start : start + SEGMENT]) for ear in ears)
                features = {
                    name: tf.train.Feature(float_list=values)
                    for name, values in zip(NAMES, lists, strict=True)
                }
                writer.write(
                    tf.train.Example(
                        features=tf.train.Features(feature=features)
                    ).SerializeToString()
                )


def encode_limit(data: str, out: str) -> None:
    """Decoding, resampling and a raw write, on every core."""
    import soundfile
    import soxr

    everything, cores = pairs(data, "train", "valid", "test"), len(os.sched_getaffinity(0))

    def work(core: int) -> None:
        with Path(out, f"{core}.raw").open("wb") as file:
            for path in (path for pair in everything[core::cores] for path in pair):
                audio, rate = soundfile.read(path, dtype="float32")
                file.write(audio if rate == RATE else soxr.resample(audio, rate, RATE))

    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(work, range(cores)))


def submodel(model: Any, links: list[str]) -> Any:
    import keras

    outputs = [model.get_layer(name)._inbound_nodes[-1].output_tensors[0] for name in links]
    return keras.Model(model.inputs, outputs)


def shards(records: str) -> list[str]:
    return [
        str(path)
        for split in ("train", "valid")
        for path in sorted(Path(records, split).glob("*.tfrecord"))
    ]


def plain_extract(records: str, file: str, *links: str) -> None:
    """One predict() a link at batch 1. Nothing is stored."""
    import keras
    import tensorflow as tf

    model = keras.saving.load_model(file, compile=False)
    features = {name: tf.io.FixedLenFeature([SEGMENT], tf.float32) for name in NAMES}

    def ears(record: Any) -> Any:
        parsed = tf.io.parse_single_example(record, features)
        return ((parsed["noisy_left"], parsed["noisy_right"]),)

    dataset = tf.data.TFRecordDataset(shards(records)).map(ears).batch(1)
    for name in links:
        submodel(model, [name]).predict(dataset, verbose=0)


def extract_limit(count: str, file: str, *links: str) -> None:
    """The forward pass alone, on audio in memory, in the fastest of a few ways.

    The time that choosing takes is printed, to be taken off.
    """
    import keras
    import tensorflow as tf

    model = submodel(keras.saving.load_model(file, compile=False), list(links))
    cores = len(os.sched_getaffinity(0))

    def seconds(function: Any, size: int, examples: int) -> float:
        audio = [tf.random.normal((size, SEGMENT, *port.shape[2:])) for port in model.inputs]
        start = time.perf_counter()
        with ThreadPoolExecutor(cores) as pool:
            list(pool.map(lambda _: function(audio) and None, range(examples // size)))
        return time.perf_counter() - start

    start, ways = time.perf_counter(), []
    for xla in (False, True):
        for size in (1, 4):
            function = tf.function(lambda audio: model(audio, training=False), jit_compile=xla)
            first = seconds(function, size, size)
            ways.append((seconds(function, size, 16), first, size, function))
    _, first, size, function = min(ways, key=lambda way: way[0])
    print(time.perf_counter() - start - first)
    seconds(function, size, int(count))


def fit(way: str, folder: str) -> None:
    """Prints one epoch's frames a second, after the first batch, for one frame-wise autoencoder."""
    import latentlink as ll
    from latentlink.backend import keras, tf
    from latentlink.memory import reuse_batch_memory

    store = ll.LatentStore(folder)
    for shard in Path(folder).glob("*.tfrecord"):  # Into the page cache, as after a first epoch.
        shard.read_bytes()
    frames, features = store.shape
    assert frames and features
    model = keras.Sequential([keras.layers.Dense(features // 4), keras.layers.Dense(features)])
    if way in ("streamed", "memory"):  # As `latentlink train` runs it.
        model = ll.Autoencoder(model)
        model.compile("adam", steps_per_execution=16)
    else:
        model.compile("adam", "mse")
    marks: list[float] = []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: marks.append(time.perf_counter())
    )
    reuse_batch_memory()  # For every way alike.
    if way == "arrays":
        array = np.stack([store[number] for number in range(len(store))])
        model.fit(x=array, y=array, callbacks=[clock], verbose=0)
    else:
        dataset = store.frames()
        if way == "memory":
            batch, _ = next(iter(dataset))
            dataset = tf.data.Dataset.from_tensors((batch, batch)).repeat(len(dataset))
        model.fit(dataset, callbacks=[clock], shuffle=False, verbose=0)
    print(len(store) * frames * (1 - 1 / len(marks)) / (marks[-1] - marks[0]))


if __name__ == "__main__":
    recipes = {
        recipe.__name__: recipe
        for recipe in (plain_encode, encode_limit, plain_extract, extract_limit, fit)
    }
    recipes[sys.argv[1]](*sys.argv[2:])
