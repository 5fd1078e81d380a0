"""Imports TensorFlow without its start-up chatter."""

import os
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any


@cache
def tensorflow() -> Any:
    """The `tensorflow` module, with GPU memory set to grow on demand.

    The first log lines come from C++ before any log level applies, so stderr is shut meanwhile.
    TF_CPP_MIN_LOG_LEVEL=0 in the environment lets them through.
    """
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if "tensorflow" in sys.modules or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        return import_module("tensorflow")
    sys.stderr.flush()
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        tf = import_module("tensorflow")
        tf.config.list_physical_devices()
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    tf.get_logger().setLevel("ERROR")
    return tf
