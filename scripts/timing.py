"""Times whole processes for the benchmarks."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple


class Measured(NamedTuple):
    seconds: float
    gigabytes: float
    printed: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.gigabytes:.2f} GB"


def measure(*arguments: object) -> Measured:
    """Runs Python with these arguments."""
    os.sync()  # So that no process pays for the writes of the one before it.
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        line = [sys.executable, *map(str, arguments)]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(line, stdout=out, stderr=errors).pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0)
        errors.seek(0)
        if status:
            sys.exit(errors.read())
        return Measured(seconds, usage.ru_maxrss * 1024 / 1e9, out.read())


def command(*arguments: object) -> Measured:
    return measure("-m", "latentlink", *arguments)
