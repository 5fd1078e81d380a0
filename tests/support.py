"""What several test files need: small corpora, configs, and independent references."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from latentlink.codec.design import Design
from latentlink.codec.frozen import Codec
from latentlink.demo import sounds
from latentlink.entropy.packets import Quantiser
from latentlink.entropy.tables import Tables
from latentlink.link import Link

RATE = 16_000
ROOT = Path(__file__).parent.parent
MODELS = ROOT / "tests/fixtures/models.py"
CONFIG = f"""
[data]
duration = 0.5
[model]
builder = '{MODELS}:crossed'
[train]
kbps = []
steps = 30
width = 8
epochs = 2
[evaluate]
peers = ["mse_autoencoder"]
peer_curves = false
loss = []
delay_ms = []
"""


def scene(seed, samples=RATE):
    """[sample, ear] mixture and target."""
    generator = np.random.default_rng(seed)
    voice = sounds.talker(samples, RATE, generator)
    target = 0.2 * np.stack([voice, 0.7 * np.roll(voice, 3)], 1)
    return np.float32(target + generator.normal(0, 0.02, target.shape)), np.float32(target)


def write(path, audio, rate=RATE, subtype="FLOAT", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, audio, rate, subtype, **options)


def project(folder, counts=(6, 2, 2), samples=RATE, config=CONFIG):
    """Writes a corpus and a config, and returns the config's path."""
    for place, (split, count) in enumerate(zip(("train", "valid", "test"), counts, strict=True)):
        for at in range(count):
            for role, audio in zip(("mixed", "target"), scene((place, at), samples), strict=True):
                write(folder / "data" / split / f"S{at}_{role}.wav", audio)
    (folder / "experiment.toml").write_text(config)
    return folder / "experiment.toml"


def command(*arguments, status=0, **options):
    line = [sys.executable, "-m", "latentlink", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("LATENTLINK_REQUIRE_ALL") else pytest.skip)(f"needs {what}")


def si_sdr(estimate, reference):
    """By the correlation coefficient, which the product does not use."""
    estimate, reference = np.float64(estimate), np.float64(reference[: len(estimate)])
    share = (estimate @ reference) ** 2 / (estimate @ estimate) / (reference @ reference)
    return 10 * np.log10(share / (1 - share))


def shard_bytes(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.tfrecord")}


def random_codec(seed=0, side=True, scale=0.1, **quantiser):
    """Its linear path is an orthogonal transform with a step of 1/4. `scale` sizes the rest."""
    generator = np.random.default_rng(seed)
    link = Link(
        name="z",
        sender="left",
        exchange=1,
        frame_shape=(4,),
        frame_rate=500,
        side_inputs={"own": 5},
    )
    design = Design(
        features=4,
        side_features=5 * side,
        frames=3,
        rank=4,
        side_rank=4 * side,
        symbols=12,
        width=8,
        context=2,
        dilations=(1, 2, 4),
    )
    weights = {name: generator.normal(0, scale, shape) for name, shape in design.shapes().items()}
    rotation = np.linalg.qr(generator.normal(size=(12, 12)))[0]
    weights["send.project"] = weights["receive.restore"] = np.eye(4)
    weights["send.analysis"][:12] += rotation
    weights["receive.synthesis"][:12] += rotation.T
    weights["log_fineness"][:] = np.log(4)
    tables = Tables.fit(np.rint(generator.laplace(0, 3, (3000, 12))).astype(np.int32), 3)
    return Codec(link, design, weights, tables, Quantiser(**quantiser), 8.0)
