"""Writes models that are unlike the benchmark's. Pin them with left = ["*_left"] and the like.

recurrent: 333 frames a second and a GRU, trained on the records given.
wide: 512 features at 1,000 frames a second. depthwise: depthwise convolutions. Both untrained.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from latentlink.backend import keras
from latentlink.demo import model as demo
from latentlink.records.audio import AudioStore

layers = keras.layers


def recurrent(hidden: Any) -> Any:
    return layers.GRU(48, return_sequences=True)(layers.Dense(48, "relu")(hidden))


def depthwise(hidden: Any) -> Any:
    hidden = layers.Dense(64)(hidden)
    for dilation in (1, 2, 4, 8):
        wide = layers.ZeroPadding1D((2 * dilation, 0))(layers.Dense(128, "relu")(hidden))
        hidden += layers.Dense(64)(layers.DepthwiseConv1D(3, dilation_rate=dilation)(wide))
    return hidden


BUILDERS = {
    "recurrent": partial(demo.build, hop=48, filters=96, memory=recurrent),
    "wide": partial(demo.build, hop=16, filters=512),
    "depthwise": partial(demo.build, filters=128, memory=depthwise),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=BUILDERS)
    parser.add_argument("out", type=Path)
    parser.add_argument("--records", type=Path, help="such as tfrecords/train")
    parser.add_argument("--steps", type=int, default=2_000)
    arguments = parser.parse_args()
    build = BUILDERS[arguments.kind]
    if arguments.records:
        demo.train(AudioStore(arguments.records), arguments.out, build, arguments.steps)
    else:
        build().save(arguments.out)


if __name__ == "__main__":
    main()
