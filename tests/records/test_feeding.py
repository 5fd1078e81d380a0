import subprocess
import sys

import pytest

from latentlink import memory

COUNT_FAULTS = """
import resource
import numpy as np
from latentlink.records.feeding import feed

faults = []
for _ in feed(lambda: (np.ones((512, 1024), "f4") for _ in range(300)), (512, 1024), 300):
    faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
print((faults[-1] - faults[100]) / 200)
"""


@pytest.mark.skipif(not memory.GLIBC, reason="the settings are glibc's")
def test_a_stream_reuses_its_batches_pages():
    done = subprocess.run([sys.executable, "-c", COUNT_FAULTS], capture_output=True, check=True)
    pages_in_a_batch = 512
    assert float(done.stdout) < pages_in_a_batch / 10
