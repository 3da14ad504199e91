import os

import pytest

# The matrices here are small, and test workers already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture
def rng():
    import numpy as np  # Only now, so that it starts under the limits above.

    return np.random.default_rng(0)
