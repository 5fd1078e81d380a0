"""A small causal two-sided Conv-TasNet with front and back fusion, and its training."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from latentlink.backend import keras, tf
from latentlink.link import SIDES
from latentlink.memory import reusing_all_memory
from latentlink.records.audio import AudioStore
from latentlink.records.feeding import feed
from latentlink.tasks import progress
from latentlink.training.batches import audio_crops

WIDTH = 24
STEPS, BATCH, CROP = 500, 8, 3_840
layers = keras.layers


def dilated_convolutions(hidden: Any) -> Any:
    hidden = layers.Dense(WIDTH)(hidden)
    for dilation in (1, 4):
        block = layers.Conv1D(WIDTH, 3, padding="causal", dilation_rate=dilation, activation="relu")
        hidden = layers.Add()([hidden, block(hidden)])
    return hidden


def build(
    hop: int = 32, filters: int = 64, memory: Callable[[Any], Any] = dilated_convolutions
) -> Any:
    ears = [keras.Input((None, 1), name=f"Input_{side}") for side in SIDES]
    encoded = [
        layers.Conv1D(filters, 2 * hop, hop, use_bias=False, name=f"Encoder_{side}")(ear)
        for side, ear in zip(SIDES, ears, strict=True)
    ]
    front = layers.Concatenate(name="Front_fusion")(encoded)
    context = []
    for side in SIDES:
        both = keras.Input((None, 2 * filters))
        hidden = layers.Dense(2 * WIDTH, "relu")(layers.LayerNormalization(epsilon=1e-6)(both))
        context.append(keras.Model(both, memory(hidden), name=f"TCN_{side}")(front))
    back = layers.Add(name="Back_fusion")(context)
    outputs = []
    for side in SIDES:
        mask = layers.Dense(filters, "sigmoid", name=f"Mask_{side}")(back)
        beam = layers.Dense(filters, use_bias=False, name=f"Beam_{side}")(front)
        decoder = layers.Conv1DTranspose(1, 2 * hop, hop, use_bias=False, name=f"Decoder_{side}")
        outputs.append(decoder(layers.Multiply(name=f"Masked_{side}")([mask, beam])))
    model = keras.Model(ears, outputs, name="two_sided_tasnet")

    # Windowed sinusoids give the input back, so training starts from a model that does no harm.
    time = (np.arange(2 * hop)[:, None, None] + 0.5) * np.pi
    angles = time * (np.arange(filters // 2) + 0.5) / (filters // 2)
    basis = np.concatenate([np.cos(angles), np.sin(angles)], -1) * np.sin(time / (2 * hop))
    for ear, side in enumerate(SIDES):
        model.get_layer(f"Encoder_{side}").set_weights([basis])
        model.get_layer(f"Beam_{side}").set_weights([np.eye(2 * filters, filters, -ear * filters)])
        model.get_layer(f"Decoder_{side}").set_weights([4 / filters * basis])
    return model


def _negative_snr(clean: Any, output: Any) -> Any:
    error, signal = (tf.reduce_sum(tf.square(x), (1, 2)) for x in (output - clean, clean))
    return tf.math.log(error + 0.03 * tf.reduce_mean(signal)) - tf.math.log(signal + 1e-3)


def train(
    store: AudioStore, path: Path, builder: Callable[[], Any] = build, steps: int = STEPS
) -> None:
    keras.utils.set_random_seed(0)
    model, draw, generator = builder(), audio_crops(store, CROP, True), np.random.default_rng(0)

    def batches() -> Iterator[dict[str, np.ndarray]]:
        while True:
            yield draw(BATCH, generator)

    def by_ear(batch: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(
            tuple(tf.unstack(batch[role][..., None], axis=1)) for role in ("noisy", "clean")
        )

    data = feed(batches, dict.fromkeys(("noisy", "clean"), (BATCH, 2, CROP)), None).map(by_ear)
    for name in (f"{end}_{side}" for end in ("Encoder", "Decoder") for side in SIDES):
        model.get_layer(name).trainable = False
    rate = keras.optimizers.schedules.CosineDecay(
        1e-3, steps - 30, warmup_target=8e-3, warmup_steps=30
    )
    model.compile(keras.optimizers.Adam(rate), [_negative_snr] * 2, jit_compile=True)
    with progress("model", steps, "step") as bar, reusing_all_memory():
        tick = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: bar.update())
        model.fit(data, steps_per_epoch=steps, callbacks=[tick], shuffle=False, verbose=0)
    plain = builder()  # Without the optimiser and the loss, which a user would have to supply.
    plain.set_weights(model.get_weights())
    unfinished = path.with_name(f".{path.name}")
    plain.save(unfinished)
    unfinished.replace(path)
