"""Which processor a stage runs on, and what it does when that runs out of memory."""

import errno
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from latentlink.errors import LatentlinkError
from latentlink.manifest import Document
from latentlink.quiet import tensorflow
from latentlink.tasks import log

Result = TypeVar("Result")
CPU = "/device:CPU:0"


def gpus() -> list[str]:
    return [device.name for device in tensorflow().config.list_logical_devices("GPU")]


def resolve(choice: str) -> tuple[str, ...]:
    """TensorFlow's names for `auto`, `cpu`, `gpu`, `gpu:1` or `gpu:0,1`."""
    if choice == "cpu":
        return (CPU,)
    present = gpus()
    if choice == "auto":
        return (present[0] if present else CPU,)
    indices = [int(index) for index in (choice.partition(":")[2] or "0").split(",")]
    if max(indices) >= len(present):
        raise LatentlinkError(
            f'device "{choice}" was asked for, but TensorFlow sees {len(present)} GPUs. '
            'Use "auto" or "cpu", or install the `gpu` extra and an NVIDIA driver.'
        )
    return tuple(present[index] for index in dict.fromkeys(indices))


@cache
def _mirrored(devices: tuple[str, ...]) -> Any:
    return tensorflow().distribute.MirroredStrategy(list(devices))


def scope(devices: tuple[str, ...]) -> AbstractContextManager[Any]:
    """Variables made inside live on `devices`, mirrored where there are several."""
    return _mirrored(devices).scope() if len(devices) > 1 else tensorflow().device(devices[0])


class Pace(Document):
    """Kept on disk because XLA changes the last bits, and a resumed run must not."""

    FORMAT = "pace"
    xla: bool
    batch_size: int


@dataclass
class Placement:
    """A stage's devices and batch size, which give way when memory runs out."""

    devices: tuple[str, ...]
    batch_size: int
    may_leave_gpu: bool

    @classmethod
    def choose(cls, choice: str, batch_size: int) -> "Placement":
        return cls(resolve(choice), batch_size, may_leave_gpu=choice == "auto")

    def __str__(self) -> str:
        return ", ".join(device.removeprefix("/device:") for device in self.devices)

    def attempt(self, work: Callable[[], Result]) -> Result:
        """Calls `work` until it fits. It must read this placement, and undo a failed try."""
        tf = tensorflow()
        first_batch_size = self.batch_size
        while True:
            try:
                return work()
            except tf.errors.ResourceExhaustedError as error:
                # TensorFlow's own writers report a full disk with this class too.
                if "No space left" in error.message or "quota" in error.message:
                    raise OSError(errno.ENOSPC, error.message) from None
                if self.batch_size > 1:
                    self.batch_size //= 2
                elif self.may_leave_gpu and self.devices != (CPU,):
                    self.devices, self.batch_size = (CPU,), first_batch_size
                else:
                    raise LatentlinkError(
                        f"Out of memory on {self}, even one example at a time. "
                        'Lower data.duration, or set device = "auto" or "cpu".'
                    ) from None
                log.warning(
                    "out of memory: going on with batches of %d on %s", self.batch_size, self
                )
