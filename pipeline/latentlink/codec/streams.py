"""compress and decompress: a latent in a .npy file to a stream file, and back."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from latentlink.codec.frozen import Codec
from latentlink.entropy.stream import Stream
from latentlink.errors import LatentlinkError, cause
from latentlink.manifest import replacing

PACKETS_AT_ONCE = 4096


def compress(codec: Codec, source: Path, out: Path) -> Stream:
    _refuse_overwriting(out, [source])
    latent = _read(source)
    stream = Stream(codec.fingerprint, len(latent), [*codec.compress(latent)])
    stream.write(out)
    return stream


def decompress(codec: Codec, source: Path, out: Path, sides: Sequence[str]) -> Stream:
    """Each of `sides` is `name=file.npy` or, in the order of `codec.side_inputs`, a file."""
    stream, size = Stream.read(source), codec.frames_per_packet
    if stream.fingerprint != codec.fingerprint:
        raise LatentlinkError(
            f"{source} was written by another codec: its fingerprint is {stream.fingerprint}, "
            f"and this codec's is {codec.fingerprint}"
        )
    if -(-stream.frames // size) != len(stream.packets):
        raise LatentlinkError(f"{source} is damaged: its frames do not match its packets")
    if len(sides) < len(codec.side_inputs):
        wanted = " ".join(f"--side {name}=FILE.npy" for name in codec.side_inputs)
        raise LatentlinkError(f"This codec reads the receiver's own tensors. Add {wanted}")
    files = {}
    for name, text in zip(codec.side_inputs, sides, strict=False):
        given, _, file = ("", "", text) if Path(text).exists() else text.rpartition("=")
        files[given or name] = Path(file)
    _refuse_overwriting(out, [source, *files.values()])
    own = {name: _read(file) for name, file in files.items()}
    for name, frames in own.items():
        if len(frames) != stream.frames:
            raise LatentlinkError(
                f"{files[name]} has {len(frames)} frames, and the stream {stream.frames}"
            )
    receiver = codec.receiver()
    header = {
        "descr": "<f4",
        "fortran_order": False,
        "shape": (stream.frames, *codec.link.frame_shape),
    }
    with replacing(out) as partial, partial.open("wb") as target:
        np.lib.format.write_array_header_1_0(target, header)
        for first in range(0, len(stream.packets), PACKETS_AT_ONCE):
            span = slice(first * size, (first + PACKETS_AT_ONCE) * size)
            side = {name: frames[span] for name, frames in own.items()}
            restored = receiver.decompress(stream.packets[first : first + PACKETS_AT_ONCE], side)
            target.write(restored[: stream.frames - span.start].astype("<f4").tobytes())
    return stream


def _refuse_overwriting(out: Path, sources: list[Path]) -> None:
    if out.resolve() in [source.resolve() for source in sources]:
        raise LatentlinkError(f"{out} is an input. Choose another output.")


def _read(path: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise LatentlinkError(
            f"{path} is not a whole .npy array of numbers: {cause(error)}"
        ) from None
    if array.ndim < 2:
        raise LatentlinkError(f"{path} has shape {list(array.shape)}, not [frames, features]")
    return array
