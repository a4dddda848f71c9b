import pymc as pm
import pytest

from tests.operating.helpers import (
    CURRENT_SIZE,
    HISTORICAL_EVENTS,
    HISTORICAL_SIZE,
)


@pytest.fixture(scope="session")
def binomial_model():
    """Return a beta-binomial model, whose posterior is `get_exact_posterior`."""
    with pm.Model() as model:
        rate = pm.Beta("rate", 1, 1)
        pm.Binomial("current", CURRENT_SIZE, rate, observed=7)
        pm.Binomial("historical", HISTORICAL_SIZE, rate, observed=HISTORICAL_EVENTS)
    return model
