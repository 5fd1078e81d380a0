"""`fit()` with what every training here needs: checkpoints, a history, and a sound end."""

import importlib.util
import json
import math
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from latentlink import usercode
from latentlink.backend import keras
from latentlink.config import Train
from latentlink.errors import DivergedError, LatentlinkError, suggestion
from latentlink.host import variables
from latentlink.manifest import write_arrays, write_csv
from latentlink.memory import release_memory, reusing_all_memory
from latentlink.tasks import progress

LEAST_IMPROVEMENT = 0.005


@dataclass(frozen=True)
class Plan:
    label: str
    checkpoint: Path
    """Named after all that the training depends on, so that a stale one is never found."""
    history: Path
    epochs: int
    steps_per_epoch: int
    training_data: Callable[[int], Any]
    """The batches from a given epoch on."""
    validation_data: Any
    too_high: Callable[[float], float]
    """From the validation loss before training, the loss that counts as divergence."""
    patience: int | None = None
    """Epochs to wait for a better validation loss. With None, the last weights are kept."""
    endless: bool = False


def optimizer_for(settings: Train, default_rate: float, **defaults: Any) -> Any:
    rate = settings.learning_rate or default_rate
    if ":" in settings.optimizer:
        return usercode.load(settings.optimizer)(rate)
    known = {
        name.lower(): kind
        for name, kind in vars(keras.optimizers).items()
        if isinstance(kind, type) and issubclass(kind, keras.Optimizer) and "Optimizer" not in name
    }
    name = settings.optimizer.lower()
    if name not in known:
        raise LatentlinkError(f"train.optimizer: Keras has no {name!r}.{suggestion(name, known)}")
    return known[name](rate, **defaults if name == "adam" else {})


def fit(model: Any, plan: Plan, settings: Train, more: Sequence[Any] = ()) -> None:
    """Goes on from the plan's checkpoint, if there is one, to the same result."""
    release_memory()
    keeper = Keeper(model, plan)
    callbacks = [*more]
    for reference in settings.callbacks:
        made = usercode.load(reference)()
        callbacks += made if isinstance(made, list | tuple) else [made]
    if importlib.util.find_spec("tensorboard"):
        logs = plan.history.parent / "tensorboard" / plan.history.stem
        callbacks.append(keras.callbacks.TensorBoard(str(logs), write_graph=False))
    callbacks.append(keeper)  # Last, so that it logs what the others add.
    epoch = len(keeper.rows)
    if not keeper.finished:
        total, done = plan.epochs * plan.steps_per_epoch, epoch * plan.steps_per_epoch
        with progress(plan.label, total, "step", done) as keeper.bar, reusing_all_memory():
            model.fit(
                plan.training_data(epoch),
                validation_data=plan.validation_data,
                epochs=plan.epochs,
                initial_epoch=epoch,
                steps_per_epoch=plan.steps_per_epoch if plan.endless else None,
                callbacks=callbacks,
                shuffle=False,
                verbose=0,
            )
    keeper.write_history()
    if plan.patience is not None or keeper.fault:
        keeper.restore_best()
    if keeper.fault:
        raise DivergedError(
            f"Training of {plan.label} diverged in epoch {len(keeper.rows) + 1}: {keeper.fault}. "
            "Lower train.learning_rate."
        )


class WarmUpAndDecay(keras.callbacks.Callback):
    """Scales the learning rate within each epoch, so the user's callbacks still set it."""

    WARM_UP_STEPS, DECAY_SHARE = 50, 0.6

    def __init__(self, epochs: int, steps_per_epoch: int) -> None:
        super().__init__()
        self._each, self._steps = steps_per_epoch, epochs * steps_per_epoch

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._first = epoch * self._each
        self._rate = self.model.optimizer._learning_rate

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if batch == 0:  # A schedule of the user's is left alone.
            self._base = float(self._rate.numpy()) if variables.is_variable(self._rate) else None
        step = self._first + batch
        rising = (step + 1) / min(self.WARM_UP_STEPS, self._steps / 4)
        if self._base is not None:
            falling = (1 - step / self._steps) / self.DECAY_SHARE
            self._rate.assign(self._base * min(1.0, rising, falling))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._base is not None:
            self._rate.assign(self._base)


class Keeper(keras.callbacks.Callback):
    """Tracks the best weights, stops early or on divergence, and checkpoints every epoch."""

    def __init__(self, model: Any, plan: Plan) -> None:
        super().__init__()
        self._plan = plan
        own = {id(variable): variable for variable in model.variables}
        own |= {id(value): value for value in variables.flatten(variables.tree_of(model)).values()}
        self._weights = list(own.values())
        self._state = self._weights + list(model.optimizer.variables)
        self._best = [variable.numpy() for variable in self._weights]
        self.rows: list[dict[str, float]] = []
        self.fault: str | None = None
        self.bar: Any = None
        if not self._resume():
            scores = model.evaluate(plan.validation_data, verbose=0, return_dict=True)
            self._first_loss = scores["loss"]

    @property
    def finished(self) -> bool:
        if self._plan.patience is None or len(self.rows) >= self._plan.epochs:
            return len(self.rows) >= self._plan.epochs
        losses = [self._first_loss, *(row["val_loss"] for row in self.rows)]
        wait = max(1, self._plan.patience)
        if len(losses) <= wait:
            return False
        earlier = min(losses[:-wait])
        return min(losses[-wait:]) > earlier - LEAST_IMPROVEMENT * abs(earlier)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        steps = self._plan.steps_per_epoch
        self.bar.update(max(0, len(self.rows) * steps + min(batch + 1, steps) - self.bar.n))
        if not math.isfinite(logs.get("loss", 0.0)):
            self.model.stop_training = True

    def on_test_begin(self, logs: Any = None) -> None:
        release_memory()  # Training and validation each keep blocks that the other cannot use.

    on_test_end = on_test_begin

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        row = {"epoch": epoch + 1} | {name: float(value) for name, value in logs.items()}
        loss = row["val_loss"]
        if not all(map(math.isfinite, row.values())):
            self.fault = "the loss became NaN or Inf"
        elif loss > self._plan.too_high(self._first_loss):
            self.fault = f"the validation loss rose from {self._first_loss:.3g} to {loss:.3g}"
        else:
            if all(loss < earlier["val_loss"] for earlier in self.rows):
                self._best = [variable.numpy() for variable in self._weights]
            self.rows.append(row)
            self._save()
            self.write_history()
        if self.fault or self.finished:
            self.model.stop_training = True

    def restore_best(self) -> None:
        for variable, value in zip(self._weights, self._best, strict=True):
            variable.assign(value)

    def write_history(self) -> None:
        names = list(dict.fromkeys(["epoch", *(name for row in self.rows for name in row)]))
        write_csv(self._plan.history, names, ([*map(row.get, names)] for row in self.rows))

    def _save(self) -> None:
        arrays = {f"now {at}": variable.numpy() for at, variable in enumerate(self._state)}
        arrays |= {f"best {at}": value for at, value in enumerate(self._best)}
        notes = json.dumps({"rows": self.rows, "first_loss": self._first_loss})
        write_arrays(self._plan.checkpoint, arrays | {"notes": np.array(notes)})

    def _resume(self) -> bool:
        try:
            with np.load(self._plan.checkpoint) as arrays:
                now = [arrays[f"now {at}"] for at in range(len(self._state))]
                best = [arrays[f"best {at}"] for at in range(len(self._weights))]
                notes = json.loads(str(arrays["notes"]))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return False
        for variable, value in zip(self._state, now, strict=True):
            variable.assign(value)
        self._best, self.rows, self._first_loss = best, notes["rows"], notes["first_loss"]
        return True
