"""Runs under tf-keras, in a process of its own, and writes a Keras 2 model's arrays and outputs.

Usage: python -m latentlink.host.legacy_reader REQUEST.json INPUTS.npz OUT.npz
"""

import json
import sys
from pathlib import Path

import numpy as np

from latentlink import usercode
from latentlink.host.variables import arrays_of


def main(request_path: str, inputs_path: str, out_path: str) -> None:
    import tensorflow as tf
    import tf_keras

    # A builder that says `import keras` must get Keras 2 as well.
    for name in [name for name in sys.modules if name.partition(".")[0] == "keras"]:
        del sys.modules[name]
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "tf_keras" and not name.startswith("tf_keras.src"):
            sys.modules[name.removeprefix("tf_")] = module

    request = json.loads(Path(request_path).read_text())
    sys.path += request["path"]
    if request["builder"]:
        model = usercode.load(request["builder"])(**request["args"])
    else:
        custom = usercode.definitions(request["module"])
        model = tf_keras.models.load_model(request["file"], custom, compile=False)
    if request["weights"] and (status := model.load_weights(request["weights"])):
        status.assert_existing_objects_matched().expect_partial()
    with np.load(inputs_path) as inputs:
        flat = [tf.constant(inputs[name]) for name in inputs.files]
    outputs = tf.nest.flatten(model(tf.nest.pack_sequence_as(model.input, flat), training=False))
    arrays = {f"variable:{path}": array for path, array in arrays_of(model).items()}
    arrays |= {f"output:{index}": output.numpy() for index, output in enumerate(outputs)}
    np.savez(out_path, allow_pickle=False, **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
