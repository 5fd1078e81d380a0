"""Mutates stored files, and checks that each is refused or still gives the right value.

Half of the mutants get a matching checksum, to reach the checks behind it. Those are other valid
files as often as not, so they need only be refused or read without a crash.
"""

import argparse
import json
import random
import resource
import shutil
import signal
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from latentlink import Codec, LatentlinkError, LatentStore
from latentlink.entropy.stream import Stream
from latentlink.manifest import key_of
from latentlink.records.audio import AudioStore

STORED = Path(__file__).parent.parent / "tests/fixtures/format-1"
MEMORY_BYTES, SECONDS_EACH = 2 << 30, 10
ODD_VALUES = (
    0,
    -1,
    1,
    2,
    17,
    2**31,
    2**47,
    2**64,
    10**400,
    1e308,
    1e-320,
    "",
    "..",
    "../x",
    "\0",
    None,
    True,
    [],
    {},
    [[]],
)


def scrambled(content: bytes, generator: random.Random) -> bytes:
    at = generator.randrange(len(content) if generator.random() < 0.6 else 32)
    end = at + generator.choice([1, 1, 4, 50])
    middles = (
        bytes([content[at] ^ 1 << generator.randrange(8)]) + content[at + 1 : end],
        b"",
        b"\xff" * (end - at),
        generator.randbytes(end - at),
        content[at:end] * 2,
    )
    return (
        content[:at]
        if generator.random() < 0.1
        else content[:at] + generator.choice(middles) + content[end:]
    )


def resealed(name: str, content: bytes, generator: random.Random) -> bytes:
    if not name.endswith(".json"):
        body = scrambled(content[:-4], generator)
        return body + zlib.crc32(body).to_bytes(4, "little")
    document = json.loads(content)
    header = {key: document.pop(key) for key in ("format", "version", "checksum")}
    places, pending = [], [document]
    while pending:
        node = pending.pop()
        for key in node if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            pending += [node[key]] if isinstance(node[key], dict | list) else []
    node, key = generator.choice(places)
    if generator.random() < 0.1:
        del node[key]
    else:
        node[key] = generator.choice(ODD_VALUES)
    return json.dumps(header | document | {"checksum": key_of(document)}).encode()


def readers(root: Path) -> dict[str, Callable[[], Any]]:
    codec, values = Codec.load(root / "codec"), dict(np.load(root / "values.npz"))

    def stream() -> Any:
        found = Stream.read(root / "stream.llk")
        return found, codec.coder.decode(found.packets).tolist()

    def coded() -> Any:
        loaded = Codec.load(root / "codec")
        packets = loaded.compress(values["latent"][:6])
        return packets, loaded.decompress(packets, {"own": values["own"][:6]}).tolist()

    def latents() -> Any:
        store = LatentStore(root / "latents")
        return store.statistics, [store[at].tolist() for at in range(len(store))]

    def audio() -> Any:
        store = AudioStore(root / "audio")
        return store.seconds, [store[at].noisy.tolist() for at in range(len(store))]

    return {
        "stream.llk": stream,
        "codec/codec.json": coded,
        "latents/manifest.json": latents,
        "audio/manifest.json": audio,
    }


def hung(*_: object) -> None:
    raise TimeoutError(f"no answer within {SECONDS_EACH} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGALRM, hung)
    generator, outcomes = random.Random(arguments.seed), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(shutil.copytree(STORED, Path(scratch, "copy")))
        cases = [
            (name, read, (root / name).read_bytes(), read()) for name, read in readers(root).items()
        ]
        for number in range(arguments.count):
            name, read, content, right = generator.choice(cases)
            sealed = generator.random() < 0.5
            mutant = resealed(name, content, generator) if sealed else scrambled(content, generator)
            (root / name).write_bytes(mutant)
            signal.alarm(SECONDS_EACH)
            try:
                same = read() == right
                assert same or sealed, "a damaged file gave another value"
                outcomes["right" if same else "another valid file"] += 1
            except LatentlinkError:
                outcomes["refused"] += 1
            except Exception:
                print(f"Mutant {number} of {name}: {mutant[:2000]!r}")
                raise
            (root / name).write_bytes(content)
    print(f"{arguments.count} mutants: {dict(outcomes)}")


if __name__ == "__main__":
    main()
