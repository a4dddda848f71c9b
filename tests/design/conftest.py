import numpy as np
import pytensor
import pytest

import pymc_compat as pc


@pytest.fixture(scope="session")
def cubic():
    return lambda times: np.vander(times, 4, increasing=True)


@pytest.fixture(scope="session")
def parabola(cubic):
    """The first cubic setting of Jones and Meng, after five observations."""
    h = pc.design.LinearHypotheses(np.zeros(4), [1.1, 0, -1.3, 0], 0.2 * np.eye(4))
    return h.update(cubic(np.linspace(-1, 1, 5)), [-0.6, 0.9, 1.4, 0.3, 0.2])


@pytest.fixture(scope="module")
def without_numba():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield
