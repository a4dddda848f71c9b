"""Undocumented behavior of PyMC's step methods on which `backend.sampling.engines` relies."""

import numpy as np
import pymc as pm
import pytensor
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods import CompoundStep


def test_restoring_the_sampling_state_reproduces_a_chain():
    with pytensor.config.change_flags(mode="FAST_COMPILE"), pm.Model() as model:
        pm.Normal("x", pm.Poisson("count", 3))
        _, step_classes = assign_step_methods(model)
        assert set(step_classes) == {pm.NUTS, pm.Metropolis}
        options = {"nuts": {"target_accept": 0.9}}
        steps = instantiate_steppers(
            model, [], step_classes, step_kwargs=options, initial_point=model.initial_point(0)
        )
    assert [step.target_accept for step in steps if isinstance(step, pm.NUTS)] == [0.9]
    step = CompoundStep(steps)
    untuned_state = step.sampling_state

    def sample_chain(seed):
        step.sampling_state = untuned_state
        step.setup_chain(np.random.default_rng(seed), 10, 10)
        step.reset_tuning()
        point = model.initial_point(0)
        for iteration in range(20):
            if iteration == 10:
                step.stop_tuning()
            point, stats = step.step(point)
        assert any("diverging" in step_stats for step_stats in stats)
        return point

    first, other, repeated = map(sample_chain, [0, 1, 0])
    assert first == repeated != other
