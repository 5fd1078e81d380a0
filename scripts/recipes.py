"""What benchmark.py compares latentlink with: each stage's plain recipe, and its limit.

Usage: recipes.py NAME ARGUMENT...   Each runs as a process of its own.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

RATE, SEGMENT = 16_000, 64_000
EPOCHS = 3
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


def set_cache(store: Any, warm: bool) -> None:
    """Reads a store into the page cache, as after a first epoch, or drops it from there."""
    for shard in store.folder.glob("*.tfrecord"):
        with shard.open("rb") as file:
            while warm and file.read(1 << 22):
                pass
            if not warm:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def autoencoder_on(folder: str) -> tuple[Any, Any]:
    """A store, and a frame-wise network for it."""
    import latentlink as ll
    from latentlink.backend import keras

    store = ll.LatentStore(folder)
    features = store[0].shape[-1]
    layers = [keras.layers.Dense(features // 4), keras.layers.Dense(features)]
    return store, keras.Sequential(layers)


def fit(folder: str) -> None:
    """Prints the median of epochs that take turns, with the model as `latentlink train` has it."""
    import latentlink as ll

    store, network = autoencoder_on(folder)
    model = ll.Autoencoder(network)
    model.compile("adam", steps_per_execution=16)
    stream = store.frames()
    cached = stream.map(lambda z, _: z).cache().map(lambda z: (z, z))
    ways = {"streamed": stream, "in memory": cached, "streamed, not cached": stream}

    def speed(way: str) -> float:
        if ways[way] is stream:  # Each time, since some kernels drop idle pages within seconds.
            set_cache(store, warm=way == "streamed")
        start = time.perf_counter()
        model.fit(ways[way], verbose=0, shuffle=False)
        return len(store) * store.shape[0] / (time.perf_counter() - start)

    speed("in memory")  # Traces the step, and fills the memory.
    speeds = np.median([[speed(way) for way in ways] for _ in range(EPOCHS)], 0)
    print(json.dumps(dict(zip(ways, speeds, strict=True))))


def plain_fit(way: str, folder: str) -> None:
    """Prints the second epoch's speed for a stock Keras model, on arrays or on the stream."""
    from latentlink.backend import keras

    store, model = autoencoder_on(folder)
    model.compile("adam", "mse")
    set_cache(store, warm=True)
    data = [store.frames()]
    if way == "arrays":
        data = [np.stack([store[number] for number in range(len(store))])] * 2
    marks: list[float] = []
    clock = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: marks.append(time.perf_counter())
    )
    model.fit(*data, epochs=2, callbacks=[clock], verbose=0, shuffle=way == "arrays")
    print(len(store) * store.shape[0] / (marks[1] - marks[0]))


if __name__ == "__main__":
    recipes = (plain_encode, encode_limit, plain_extract, extract_limit, fit, plain_fit)
    {recipe.__name__: recipe for recipe in recipes}[sys.argv[1]](*sys.argv[2:])
