"""Undocumented PyMC behaviour that the simulation of trials relies on."""

import numpy as np
import pymc as pm
import pytest
from pymc.backends.arviz import find_observations
from pymc.exceptions import ShapeError
from pymc.logprob.utils import ParameterValueError
from pymc.pytensorf import reseed_rngs


@pytest.mark.parametrize("values", [np.array([1, 2]), np.array([1.0, 2.0])])
def test_observed_value_is_the_data_container_or_its_cast(values):
    with pm.Model() as model:
        container = pm.Data("container", values)
        variable = pm.Normal("y", observed=container)
    value = model.rvs_to_values[variable]
    assert value is container or value.owner.inputs == [container]
    assert model.data_vars == [container]
    np.testing.assert_array_equal(find_observations(model)["y"], values)


def test_draw_raises_not_implemented_without_a_random_method():
    with pytest.raises(NotImplementedError):
        pm.draw(pm.Flat.dist(), mode="FAST_COMPILE")


def test_draw_raises_a_known_error_for_invalid_parameters():
    with pytest.raises((ValueError, ShapeError, ParameterValueError)):
        pm.draw(pm.Binomial.dist(5, 1.3), mode="FAST_COMPILE")


def test_reseeding_a_compiled_function_gives_the_draws_of_pm_draw():
    variables = [pm.Normal.dist(), pm.Poisson.dist(30)]
    function, updates = pm.compile([], variables, mode="FAST_COMPILE", return_updates=True)
    reseed_rngs(list(updates), 7)
    actual = np.transpose([function() for _ in range(3)])
    np.testing.assert_array_equal(actual, pm.draw(variables, 3, 7, mode="FAST_COMPILE"))
