"""A small causal two-sided Conv-TasNet with front and back fusion, and its training."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from latentlink.backend import keras, tf
from latentlink.records.audio import AudioStore
from latentlink.records.feeding import feed
from latentlink.tasks import progress
from latentlink.training.batches import audio_crops

FILTERS, WINDOW, HOP, WIDTH = 64, 64, 32, 24
STEPS, BATCH, CROP = 700, 8, 4_000
SIDES = ("left", "right")
layers = keras.layers


def build() -> Any:
    ears = [keras.Input((None, 1), name=f"Input_{side}") for side in SIDES]
    analysis, synthesis = _filterbank()
    encoded = [
        layers.Conv1D(FILTERS, WINDOW, HOP, use_bias=False, name=f"Encoder_{side}")(ear)
        for side, ear in zip(SIDES, ears, strict=True)
    ]
    front = layers.Concatenate(name="Front_fusion")(encoded)
    context = [_tcn(f"TCN_{side}")(front) for side in SIDES]
    back = layers.Add(name="Back_fusion")(context)
    outputs = []
    for side in SIDES:
        mask = layers.Dense(FILTERS, "sigmoid", name=f"Mask_{side}")(back)
        beam = layers.Dense(FILTERS, use_bias=False, name=f"Beam_{side}")(front)
        masked = layers.Multiply(name=f"Masked_{side}")([mask, beam])
        outputs.append(
            layers.Conv1DTranspose(1, WINDOW, HOP, use_bias=False, name=f"Decoder_{side}")(masked)
        )
    model = keras.Model(ears, outputs, name="demo_tasnet")
    for ear, side in enumerate(SIDES):
        model.get_layer(f"Encoder_{side}").set_weights([analysis])
        model.get_layer(f"Beam_{side}").set_weights([np.eye(2 * FILTERS, FILTERS, -ear * FILTERS)])
        model.get_layer(f"Decoder_{side}").set_weights([synthesis])
    return model


def _filterbank() -> tuple[np.ndarray, np.ndarray]:
    """Windowed sinusoids that give the input back, so training starts from a working model."""
    time = np.arange(WINDOW)[:, None] + 0.5
    angles = 2 * np.pi * time * (np.arange(FILTERS // 2) + 0.5) / WINDOW
    basis = np.hstack([np.cos(angles), np.sin(angles)]) * np.sin(np.pi * time / WINDOW)
    return basis[:, None], 4 / WINDOW * basis[:, None]


def _tcn(name: str) -> Any:
    front = keras.Input((None, 2 * FILTERS))
    hidden = layers.Dense(2 * WIDTH, use_bias=False)(layers.UnitNormalization()(front))
    hidden = layers.Dense(WIDTH)(
        layers.ReLU(negative_slope=0.0)(layers.LayerNormalization()(hidden))
    )
    for dilation in (1, 3, 9):
        block = layers.Conv1D(WIDTH, 3, padding="causal", dilation_rate=dilation, activation="relu")
        hidden = layers.Add()([hidden, block(hidden)])
    return keras.Model(front, hidden, name=name)


def _negative_snr(clean: Any, output: Any) -> Any:
    error, signal = (tf.reduce_sum(tf.square(x), (1, 2)) for x in (output - clean, clean))
    return tf.math.log(error + 1e-3 * signal + 1e-3) - tf.math.log(signal + 1e-3)


def train(store: AudioStore, path: Path) -> None:
    keras.utils.set_random_seed(0)
    model, draw, generator = build(), audio_crops(store, CROP, True), np.random.default_rng(0)

    def batches() -> Iterator[dict[str, np.ndarray]]:
        while True:
            yield draw(BATCH, generator)

    def by_ear(batch: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(
            tuple(tf.unstack(batch[role][..., None], axis=1)) for role in ("noisy", "clean")
        )

    data = feed(batches, dict.fromkeys(("noisy", "clean"), (BATCH, 2, CROP)), None).map(by_ear)
    for side in SIDES:
        model.get_layer(f"Encoder_{side}").trainable = model.get_layer(
            f"Decoder_{side}"
        ).trainable = False
    rate = keras.optimizers.schedules.CosineDecay(
        1e-3, STEPS - 30, warmup_target=8e-3, warmup_steps=30
    )
    model.compile(keras.optimizers.Adam(rate), [_negative_snr] * 2, jit_compile=True)
    with progress("demo model", STEPS, "step") as bar:
        tick = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: bar.update())
        model.fit(data, steps_per_epoch=STEPS, callbacks=[tick], shuffle=False, verbose=0)
    untrained = build()  # Without the optimiser and the loss, which a user would have to supply.
    untrained.set_weights(model.get_weights())
    unfinished = path.with_name(f".{path.name}")
    untrained.save(unfinished)
    unfinished.replace(path)
