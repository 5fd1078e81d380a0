"""A config at work: where its files are, what they depend on, and its model."""

import copy
import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from latentlink import devices, usercode
from latentlink.config import Config
from latentlink.errors import LatentlinkError
from latentlink.link import HostInfo, folder_name
from latentlink.manifest import MANIFEST, Outputs, file_digest, key_of
from latentlink.records.audio import AudioManifest, AudioStore
from latentlink.tasks import locked

if TYPE_CHECKING:
    from latentlink.host.split import SplitModel

RUN_MARKER = ".latentlink"
RUN_OUTPUTS = (
    *("model.json", "config.json", "results.json", "cache", "autoencoders", "codecs"),
    *("replaced", "scores", "report", "sweep", "export"),
)
FLOAT_SETTINGS = {"builder", "args", "bottleneck", "epochs", "patience", "losses"}
FLOAT_SETTINGS |= {"constraint_weight"}
SHARED_SETTINGS = {"optimizer", "learning_rate", "callbacks", "seed"}
NO_EFFECT_ON_RESULT = {"kbps", "device", "eager", "xla"}

# A process builds the model once for each device, whatever number of tasks it runs.
_hosts: dict[tuple[str, str, tuple[str, ...]], "SplitModel"] = {}
_hosts_lock = threading.RLock()


def rate_name(kbps: float) -> str:
    return f"{kbps:g}kbps"


class Experiment:
    """`model` is a Keras model to use in place of the one that the config names."""

    def __init__(self, config: Config, model: Any = None) -> None:
        if model is not None and config.run.scheduler:
            raise LatentlinkError(
                "Cluster workers cannot use a model object. Set model.file or model.builder."
            )
        self.config = config
        self.folder = self._home = config.run.dir
        self.cache = self._home / "cache"
        self._model = model

    def variant(self, overrides: Mapping[str, Any], folder: Path) -> Self:
        """Other training settings on the same data and model, with their outputs in `folder`."""
        self.info  # noqa: B018 - the copy shares it
        changed = copy.copy(self)
        changed.config, changed.folder = self.config.replace(overrides), folder
        return changed

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Holds the run's folder, which must not already have someone else's files in the way."""
        marker = self._home / RUN_MARKER
        with locked(self._home):
            if not marker.exists():
                for path in (self._home / name for name in RUN_OUTPUTS):
                    if path.exists():
                        raise LatentlinkError(
                            f"{path} was not written by latentlink. Choose another run.dir."
                        )
                marker.touch()
            yield

    def device(self, stage: str) -> str:
        return getattr(self.config, stage).device or self.config.run.device

    def check_devices(self) -> None:
        """A GPU that is asked for and absent is an error now, not after the stages before it."""
        for stage in () if self.config.run.scheduler else ("extract", "train", "evaluate"):
            if self.device(stage).startswith("gpu"):
                devices.resolve(self.device(stage))

    def require_matching_records(self) -> None:
        data, store = self.config.data, self.audio("train")
        rate, samples = store.manifest.sample_rate, store.index[0].shape[1]
        if rate != data.sample_rate or samples != data.segment_samples:
            raise LatentlinkError(
                f"The records in {data.records} have another sample_rate or duration, and "
                f"{data.dir} is not there to make them again"
            )

    def audio_folder(self, split: str) -> Path:
        return self.config.data.records / split

    def audio(self, split: str) -> AudioStore:
        return AudioStore(self.audio_folder(split))

    def audio_key(self, *splits: str) -> list[Any]:
        paths = [self.audio_folder(split) / MANIFEST for split in splits]
        if not all(path.exists() for path in paths):
            raise LatentlinkError(
                f"{self.config.data.records} has no records. Run `latentlink encode`."
            )
        manifests = map(AudioManifest.read, paths)
        return [(manifest.sample_rate, manifest.content_key) for manifest in manifests]

    @property
    def latent_root(self) -> Path:
        settings = self.config.extract
        key = key_of(self.info.fingerprint, settings.dtype, settings.exact)
        return self.config.data.records / "latents" / key

    @property
    def example_bytes(self) -> int:
        """Of one example's stored latents."""
        values = sum(map(math.prod, self.info.stored.values()))
        return values * np.dtype(self.config.extract.dtype).itemsize

    def latent_folder(self, name: str, split: str) -> Path:
        return self.latent_root / folder_name(name) / split

    @property
    def autoencoder_folder(self) -> Path:
        return self.folder / "autoencoders"

    def codec_folder(self, kbps: float) -> Path:
        return self.folder / "codecs" / rate_name(kbps)

    def trained_codecs(self, kbps: float) -> Path:
        """The folder of codecs that are whole and were made from this model, data and settings."""
        folder = self.codec_folder(kbps)
        if not Outputs.fresh(folder, self.codec_key(kbps)):
            raise LatentlinkError(
                f"{folder} is missing, damaged, or was trained with another model, data or "
                "settings. Run `latentlink train` with the same settings first."
            )
        return folder

    def one_rate(self, kbps: float | None) -> float:
        """The rate asked for, or else the config's highest."""
        if kbps is None and not self.config.train.kbps:
            raise LatentlinkError("train.kbps is empty, so there are no codecs")
        return max(self.config.train.kbps) if kbps is None else float(kbps)

    @property
    def autoencoder_key(self) -> str:
        return self._training_key(FLOAT_SETTINGS | SHARED_SETTINGS, self.info.embedded)

    def codec_key(self, kbps: float) -> str:
        names = set(type(self.config.train).model_fields) - FLOAT_SETTINGS - NO_EFFECT_ON_RESULT
        return self._training_key(names, kbps)

    def _training_key(self, names: set[str], *more: Any) -> str:
        settings = self.config.train.model_dump(include=names)
        for name in names & {"builder", "optimizer", "losses", "callbacks"}:
            references = np.atleast_1d(settings[name] or ()).tolist()
            settings[name] = [usercode.digest(text) if ":" in text else text for text in references]
        if start := settings.get("start_from"):
            if start.parent == self.folder / "codecs":
                raise LatentlinkError(
                    "train.start_from is in this run's folder. Choose another run.dir."
                )
            if not (start / MANIFEST).is_file():
                raise LatentlinkError(f"train.start_from: {start} holds no finished codecs")
            settings["start_from"] = file_digest(start / MANIFEST)
        audio = self.audio_key("train", "valid")
        return key_of(self.latent_root.name, audio, settings, *more)

    def examples(self, audio: np.ndarray) -> np.ndarray:
        """[clip, ear, sample] segments as inputs of a length that the model takes."""
        length = self.info.example_samples
        pieces = audio.shape[-1] // length
        if not pieces:
            raise LatentlinkError(
                f"The model takes {length:,} samples, more than a segment has. Set data.duration "
                f"to {length / self.config.data.sample_rate:g}."
            )
        cut = audio[..., : pieces * length].reshape(len(audio), 2, pieces, length)
        return cut.swapaxes(1, 2).reshape(-1, 2, length)

    @cached_property
    def info(self) -> HostInfo:
        """Only a plain model file is trusted to be unchanged without loading it: code can read
        anything."""
        settings, path = self.config.model, self._home / "model.json"
        known = HostInfo.find(path)
        plain = self._model is None and not (settings.builder or settings.module)
        if plain and known and known.source_key == self._source_key:
            return known
        with _hosts_lock, self.writing():
            _hosts.clear()
            host = self._load((devices.CPU,))
            info = host.describe(self._source_key)
            _hosts[info.source_key, info.fingerprint, (devices.CPU,)] = host
            if info != known:
                info.write(path)
        return info

    def host(self, where: tuple[str, ...] = (devices.CPU,)) -> "SplitModel":
        info = self.info
        key = info.source_key, info.fingerprint, where if self._model is None else (devices.CPU,)
        with _hosts_lock:
            if key not in _hosts:
                host = self._load(where)
                if where == (devices.CPU,) and host.fingerprint != info.fingerprint:
                    raise LatentlinkError(
                        "The model is not the one that this run started with. Its files changed, "
                        "or its builder makes a different model each time."
                    )
                for stale in [other for other in _hosts if other[:2] != key[:2]]:
                    del _hosts[stale]
                _hosts[key] = host
            return _hosts[key]

    @cached_property
    def _source_key(self) -> str:
        settings, data = self.config.model, self.config.data
        if self._model is not None:
            return "object"
        if not (settings.file or settings.builder):
            raise LatentlinkError("The config names no model. Set model.file or model.builder.")
        files = []
        for key, path in (("file", settings.file), ("weights", settings.weights)):
            if path and not path.is_file():
                path = path.with_name(f"{path.name}.index")  # A TensorFlow checkpoint's prefix.
                if not path.is_file():
                    raise LatentlinkError(f"model.{key}: {getattr(settings, key)}: no such file")
            files.append(path and file_digest(path))
        code = settings.builder and usercode.digest(settings.builder)
        rest = settings.model_dump(exclude={"file", "weights", "builder"})
        return key_of(files, code, rest, data.sample_rate, data.segment_samples)

    def _load(self, where: tuple[str, ...]) -> "SplitModel":
        from latentlink.host import loading  # Imports TensorFlow, which a finished run skips.
        from latentlink.host.split import SplitModel

        settings, data = self.config.model, self.config.data
        if self._model is None:
            loaded = loading.load(
                settings, self._source_key, data.segment_samples, self.cache, where
            )
        else:
            loaded = loading.Loaded(self._model, None)
        host = SplitModel.configured(loaded.model, settings, data.sample_rate, data.segment_samples)
        if len(where) == 1:
            loaded.refuse_unfilled(host.used_variables)
        return host
