"""Builds or loads the model that a config names."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latentlink import devices, usercode
from latentlink.backend import keras, tf
from latentlink.cluster import keep_dask_off_global_random
from latentlink.config import Model
from latentlink.errors import LatentlinkError, cause, listing
from latentlink.host import legacy, variables


@dataclass(frozen=True)
class Loaded:
    model: Any
    filled: list[Any] | None
    """The variables that a weights file filled. None where the builder answers for them."""

    def refuse_unfilled(self, used: list[Any]) -> None:
        if self.filled is None:
            return
        filled = {id(_plain(variable)) for variable in self.filled}
        tree = variables.flatten(variables.tree_of(self.model))
        paths = {id(_plain(variable)): path for path, variable in tree.items()}
        unfilled = [
            paths.get(id(variable), variable.name)
            for variable in used
            if id(variable) not in filled and "seed_generator" not in variable.name
        ]
        if unfilled:
            raise LatentlinkError(
                listing("The weights did not fill these variables:", unfilled)
                + "\nKeras 3 neither saves nor loads a raw tf.Variable. Make them with "
                "self.add_weight() and save again, or give the original Keras 2 weights."
            )


def _plain(variable: Any) -> Any:
    return variable if isinstance(variable, tf.Variable) else variable.value


def load(
    settings: Model, source_key: str, samples: int, cache: Path, where: tuple[str, ...]
) -> Loaded:
    # Automatic layer names and initial weights must be the same in every process.
    keep_dask_off_global_random()
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(0)
    with devices.scope(where):
        model = _build(settings) if settings.builder else _read(settings)
    source = settings.weights or settings.file
    if source is None:
        return Loaded(model, None)
    try:
        if legacy.is_keras_2(source):
            return Loaded(model, legacy.carry_over(model, settings, source_key, samples, cache))
        if settings.weights:
            model.load_weights(settings.weights)
    except Exception as error:
        if isinstance(error, LatentlinkError) or getattr(error, "errno", None):
            raise
        raise LatentlinkError(f"{source} does not fit the model: {cause(error)}") from error
    return Loaded(model, model.weights)


def _build(settings: Model) -> Any:
    builder = usercode.load(str(settings.builder))
    try:
        model = builder(**settings.args)
    except Exception as error:
        hint = ""
        if "KerasTensor cannot be used" in str(error):
            hint = "\nKeras 3 needs each tf.* call inside a layer, or its keras.ops twin."
        raise LatentlinkError(f"{settings.builder} failed: {cause(error)}{hint}") from error
    if not isinstance(model, keras.Model):
        raise LatentlinkError(
            f"{settings.builder} returned a {type(model).__name__}, not a Keras 3 model"
        )
    return model


def _read(settings: Model) -> Any:
    custom = usercode.definitions(settings.module)
    try:
        return keras.saving.load_model(settings.file, custom, compile=False, safe_mode=True)
    except Exception as error:
        if "safe_mode" in str(error) or "unsafe" in str(error):
            reason = "it holds Python code in a Lambda layer, which safe mode does not run"
        else:
            reason = cause(error)
        raise LatentlinkError(
            f"Cannot load {settings.file}: {reason}\nFor custom layers, set model.module to the "
            "file that defines them. Otherwise use model.builder with model.weights."
        ) from error
