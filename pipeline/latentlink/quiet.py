"""Imports TensorFlow without its start-up chatter."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from latentlink.memory import never_collected, reuse_batch_memory

_importing = threading.RLock()


@contextmanager
def silenced() -> Iterator[None]:
    """Shuts stderr, for C++ that logs past any log level. TF_CPP_MIN_LOG_LEVEL=0 leaves it open."""
    sys.stderr.flush()
    stderr = os.dup(2)
    try:
        if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
            with Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(stderr, 2)
        os.close(stderr)


@cache
def _import() -> Any:
    reuse_batch_memory()  # Before TensorFlow's threads take arenas of their own.
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # XLA's newer CPU emitters take twice the memory to compile a training step, for 5% of speed.
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true"
    )
    if "tensorflow" in sys.modules:
        return import_module("tensorflow")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with silenced(), never_collected():
        tf = import_module("tensorflow")
        import_module("keras")
        tf.config.list_physical_devices()
    tf.get_logger().setLevel("ERROR")
    return tf


def tensorflow() -> Any:
    """The `tensorflow` module, with GPU memory set to grow on demand."""
    with _importing:  # Two threads that both swap stderr would leave it shut.
        return _import()
