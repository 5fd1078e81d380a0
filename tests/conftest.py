import os

import pytest

# Two test processes share the machine, and the models are tiny.
for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


@pytest.fixture
def config(tmp_path):
    from support import project

    return project(tmp_path)
