"""The experiment: a TOML file, validated and frozen."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from latentlink.errors import LatentlinkError, listing, suggestion

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 384_000
MAX_CONFIG_BYTES = 1 << 20


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    if re.search("[\x00-\x1f]", str(path)):
        raise ValueError("a backslash became a control character. Write forward slashes")
    base = info.context["base"] if info.context else Path.cwd()
    return (base / path.expanduser()).resolve()


def _code_location(location: str, info: ValidationInfo) -> str:
    return str(_beside_config(Path(location), info)) if location.endswith(".py") else location


def _code_reference(reference: str, info: ValidationInfo) -> str:
    location, _, name = reference.rpartition(":")
    if not location or not name.isidentifier():
        raise ValueError('write it as "file.py:function" or "module:function"')
    return f"{_code_location(location, info)}:{name}"


def _name_or_reference(text: str, info: ValidationInfo) -> str:
    return _code_reference(text, info) if ":" in text else text


def device_name(text: str) -> str:
    text = text.lower().replace(" ", "")
    if not re.fullmatch(r"auto|cpu|gpu(:\d+(,\d+)*)?", text):
        raise LatentlinkError("a device is auto, cpu, gpu, gpu:1 or gpu:0,1")
    return text


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number")
    return value


OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Location = Annotated[Path, AfterValidator(_beside_config)]
Reference = Annotated[str, AfterValidator(_code_reference)]
Device = Annotated[str, AfterValidator(device_name)]
Names = Annotated[tuple[str, ...], OneOrMany]
Positive = Annotated[int, BeforeValidator(_not_a_switch), Field(ge=1)]
Kbps = Annotated[float, BeforeValidator(_not_a_switch), Field(ge=0.25, le=10_000)]
Share = Annotated[float, Field(ge=0, le=0.5)]
DelayMs = Annotated[float, Field(ge=0, le=200)]
Burst = Annotated[float, Field(ge=1, le=100)]
Peer = Literal["mse_autoencoder", "klt", "opus"]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_default=True,
        str_strip_whitespace=True,
    )


class Data(Section):
    dir: Location = Path("data")
    records: Location = Path("tfrecords")
    sample_rate: int = Field(16_000, ge=MIN_SAMPLE_RATE, le=MAX_SAMPLE_RATE)
    duration: float = Field(4.0, ge=0.05, le=120)
    mixed: str | None = None
    target: str | None = None
    channels: tuple[Annotated[int, Field(ge=0)], Annotated[int, Field(ge=0)]] | None = None
    valid_share: float = Field(0.1, gt=0, le=0.5)
    skip_bad: bool = False

    @property
    def segment_samples(self) -> int:
        return round(self.duration * self.sample_rate)

    @model_validator(mode="after")
    def _nothing_twice(self) -> Self:
        if self.channels and self.channels[0] == self.channels[1]:
            raise ValueError("`channels` names one channel twice")
        if self.records == self.dir:
            raise ValueError("`records` is the same folder as `dir`, which is never written to")
        return self


class Model(Section):
    file: Location | None = None
    module: Annotated[str, AfterValidator(_code_location)] | None = None
    builder: Reference | None = None
    args: dict[str, Any] = {}
    weights: Location | None = None
    left: Names = ()
    right: Names = ()
    inputs: tuple[str, str] | None = None
    outputs: tuple[str, str] | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.file and self.builder:
            raise ValueError("set `file` or `builder`, not both")
        return self


class Extract(Section):
    dtype: Literal["float32", "float16"] = "float32"
    exact: bool = False
    on_the_fly: bool = False
    batch_size: Positive | None = None
    xla: bool | None = None
    device: Device | None = None


class Train(Section):
    kbps: Annotated[tuple[Kbps, ...], OneOrMany] = (8.0,)
    packet_ms: float = Field(6.0, gt=0, le=100)
    max_packet_bytes: Annotated[int, Field(ge=1, le=65_535)] | None = None
    target: Literal["uncompressed", "clean"] = "uncompressed"
    steps: Positive | None = None
    width: Annotated[int, Field(ge=4, le=1024)] | None = None
    side_inputs: bool = True
    loss: Share = 0.0
    burst: Burst = 1.0
    delay_ms: DelayMs = 0.0
    start_from: Location | None = None
    batch_size: Positive = 8
    xla: bool | None = None

    builder: Reference | None = None
    args: dict[str, Any] = {}
    bottleneck: Positive | None = None
    epochs: Positive = 10
    patience: Annotated[int, Field(ge=0)] = 2
    losses: Annotated[tuple[Reference, ...], OneOrMany] = ()
    constraint_weight: float = Field(0.0, ge=0)

    optimizer: Annotated[str, AfterValidator(_name_or_reference)] = "adam"
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    callbacks: Annotated[tuple[Reference, ...], OneOrMany] = ()
    seed: Annotated[int, Field(ge=0, lt=1 << 31)] = 0
    eager: bool = False
    device: Device | None = None

    def code_size(self, features: int) -> int:
        """Floats a frame in the default autoencoder's code."""
        return min(self.bottleneck or min(-(-features // 4), 256), features)


class Evaluate(Section):
    peers: Annotated[tuple[Peer, ...], OneOrMany] = ("mse_autoencoder", "klt", "opus")
    peer_curves: bool = True
    loss: Annotated[tuple[Share, ...], OneOrMany] = (0.01, 0.05, 0.1)
    burst: Annotated[tuple[Burst, ...], OneOrMany] = (1.0, 4.0)
    delay_ms: Annotated[tuple[DelayMs, ...], OneOrMany] = (2.0, 6.0, 12.0)
    radio_kbps: Annotated[tuple[Kbps, ...], OneOrMany] | None = None
    device: Device | None = None


class Run(Section):
    dir: Location = Path("runs/first")
    device: Device = "auto"
    workers: Annotated[int, Field(ge=1, le=1024)] | None = None
    scheduler: str | None = None


def _axes(table: Any, prefix: str = "") -> Any:
    """TOML reads `args.width` and `train.seed` as tables. Here they are names of `train` keys."""
    if not isinstance(table, dict):
        return table
    axes: dict[str, Any] = {}
    for key, value in table.items():
        name = (prefix + key).removeprefix("train.")
        axes |= _axes(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return axes


class Config(Section):
    """Every setting of an experiment. docs/configuration.md describes each key."""

    data: Data
    model: Model
    extract: Extract
    train: Train
    evaluate: Evaluate
    run: Run
    sweep: Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], BeforeValidator(_axes)]

    _base: Path = PrivateAttr(default_factory=Path.cwd)

    @model_validator(mode="after")
    def _radio_rates_are_trained(self) -> Self:
        if not set(self.evaluate.radio_kbps or ()) <= set(self.train.kbps):
            raise ValueError("evaluate.radio_kbps has a rate that train.kbps lacks")
        return self

    @classmethod
    def load(cls, path: str | Path, overrides: Mapping[str, Any] | None = None) -> Self:
        """Reads a TOML file. `overrides` maps `section.key` to a value."""
        path = Path(path)
        if not path.is_file():
            raise LatentlinkError(f"{path}: no such file. `latentlink init` writes a config.")
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise LatentlinkError(f"{path} is over 1 MiB, so it is not a config")
        try:
            text = path.read_text("utf-8-sig")
            content = tomllib.loads(text)
        except UnicodeDecodeError:
            raise LatentlinkError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except tomllib.TOMLDecodeError as error:
            raise LatentlinkError(f"{path}: {error}{_syntax_hint(text, str(error))}") from None
        return cls._validate(content, overrides or {}, path.resolve().parent, str(path))

    def replace(self, overrides: Mapping[str, Any]) -> Self:
        """A copy with each `section.key` of `overrides` changed."""
        return self._validate(self.model_dump(), overrides, self._base, "the settings")

    @classmethod
    def _validate(
        cls, content: dict[str, Any], overrides: Mapping[str, Any], base: Path, source: str
    ) -> Self:
        content = {section: {} for section in cls.model_fields} | content
        for dotted, value in overrides.items():
            *tables, key = dotted.split(".")
            table = content
            for name in tables:
                table = table.setdefault(name, {})
                if not isinstance(table, dict):
                    raise LatentlinkError(f"Cannot set {dotted}: {name} is not a table")
            table[key] = value
        try:
            config = cls.model_validate(content, context={"base": base})
        except ValidationError as error:
            faults = [_describe(fault) for fault in error.errors()]
            raise LatentlinkError(listing(f"In {source}:", faults)) from None
        config._base = base
        return config


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    """`section.key=value` texts. A value is TOML, or a bare string."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or "." not in key:
            raise LatentlinkError(f"--set {assignment}: write it as section.key=value")
        try:
            overrides[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            bracketed = text.startswith("[") and text.endswith("]")
            # A shell strips the quotes from ["a","b"].
            overrides[key] = text[1:-1].split(",") if bracketed else text
    return overrides


def _describe(fault: Any) -> str:
    where = ".".join(map(str, fault["loc"]))
    if fault["type"] != "extra_forbidden":
        given = "" if isinstance(fault["input"], dict) else f" (got {fault['input']!r})"
        return f"{where}: {fault['msg'].removeprefix('Value error, ')}{given}".removeprefix(": ")
    known = list(Config.model_fields)
    for section, field in Config.model_fields.items():
        known += [f"{section}.{key}" for key in getattr(field.annotation, "model_fields", ())]
    misplaced = [name for name in known if name.endswith(f".{fault['loc'][-1]}")]
    hint = f" Did you mean {misplaced[0]!r}?" if misplaced else suggestion(where.lower(), known)
    return f"{where}: unknown key.{hint}"


def _syntax_hint(text: str, message: str) -> str:
    found = re.search(r"line (\d+)", message)
    if not found:
        return ""
    line = text.split("\n")[int(found[1]) - 1]
    hint = f"\n  {line.strip()!r}"
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return f"{hint}\n  Use straight quotes."
    if "\\" in line:
        return f"{hint}\n  Write paths with forward slashes, or in single quotes."
    return f'{hint}\n  A line is key = value: text in "quotes", numbers as 4.0, true or false.'
