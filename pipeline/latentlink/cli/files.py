"""The commands that work on files, without a config."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from latentlink.errors import LatentlinkError

CodecFolder = Annotated[Path, Argument(help="Such as runs/first/codecs/8kbps/Encoder_left.")]


def init(path: Annotated[Path, Argument(metavar="[PATH]")] = Path("experiment.toml")) -> None:
    """Write a commented experiment.toml."""
    from importlib.resources import files

    from latentlink.manifest import write_file

    path = path / "experiment.toml" if path.is_dir() else path
    if path.exists():
        raise LatentlinkError(f"{path} already exists")
    write_file(path, files("latentlink.cli").joinpath("experiment.toml").read_bytes())
    echo(f"Wrote {path}. Name your model in it, then: latentlink links {path}")


def mix(
    speech: Annotated[Path, Option(help="Holds a folder for each speaker.")],
    noise: Annotated[Path, Option(help="A folder of noise recordings.")],
    hrtf: Annotated[Path, Option(help="A SOFA file.")],
    out: Annotated[Path, Option(help="Gets train/, valid/ and test/.")],
    train: Annotated[int, Option(min=1, max=1_000_000, help="Training scenes.")] = 600,
    valid: Annotated[int, Option(min=0, max=1_000_000, help="Validation scenes.")] = 50,
    test: Annotated[int, Option(min=0, max=1_000_000, help="Test scenes.")] = 50,
    duration: Annotated[float, Option(min=0.1, max=600, help="Seconds in a scene.")] = 4.0,
    sample_rate: Annotated[int, Option(min=4_000, max=384_000)] = 16_000,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Render scenes from speech, noise and a SOFA file."""
    from latentlink.stages import mix as stage

    stage.mix(speech, noise, hrtf, out, (train, valid, test), duration, sample_rate, seed)


def compress(
    codec: CodecFolder,
    latent: Annotated[Path, Argument(help="A .npy file of [frames, features].")],
    out: Annotated[Path, Argument(help="The stream file to write.")],
) -> None:
    """Turn a latent into a stream file of packets."""
    from latentlink.codec import frozen, streams

    loaded = frozen.Codec.load(codec)
    packets = streams.compress(loaded, latent, out).packets
    kbps = (
        8 * sum(len(packet or b"") for packet in packets) / max(1, len(packets)) / loaded.packet_ms
    )
    echo(f"{out}: {len(packets)} packets, {kbps:.2f} kbit/s")


def decompress(
    codec: CodecFolder,
    stream: Annotated[Path, Argument(help="A stream file.")],
    out: Annotated[Path, Argument(help="The .npy file to write.")],
    side: Annotated[
        list[str] | None, Option(metavar="NAME=FILE.npy", help="The receiver's own tensor.")
    ] = None,
) -> None:
    """Turn a stream file back into a latent."""
    from latentlink.codec import frozen, streams

    frames = streams.decompress(frozen.Codec.load(codec), stream, out, side or []).frames
    echo(f"{out}: {frames} frames")


def inspect(path: Annotated[Path, Argument(help="A file or any folder above it.")]) -> None:
    """Describe and verify shards, a codec or a stream."""
    from latentlink import inspection

    for line in inspection.inspect(path):
        echo(line)


COMMANDS = (init, mix, compress, decompress, inspect)
