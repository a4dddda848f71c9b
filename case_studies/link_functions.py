"""Find the doses that best tell a logit link from a complementary log-log link."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm

import pymc_compat as pc
from case_studies.output import Output

DOSES = np.linspace(-3, 3, 7)
GROUP_SIZE = 40


def build_binary_regression(
    inverse_link: Callable[[Any], Any], prior_mean: list[float]
) -> pm.Model:
    """Model the responders in groups of equal size; the data here are placeholders."""
    with pm.Model() as model:
        dose = pm.Data("dose", [0.0])
        beta = pm.Normal("beta", prior_mean, [0.4, 0.15])
        pm.Binomial("responders", GROUP_SIZE, inverse_link(beta[0] + beta[1] * dose), observed=[0])
    return model


def run(output: Output) -> None:
    """Choose three doses, and compare them with an even and a central design."""
    # The prior means give both curves the same value and slope at dose 0.
    logit = build_binary_regression(pm.math.sigmoid, [0, 1])
    cloglog = build_binary_regression(lambda eta: -pm.math.expm1(-pm.math.exp(eta)), [-0.37, 0.72])
    h = pc.design.ModelHypotheses(logit, cloglog, n_simulations=2000, random_seed=2015)

    best = pc.design.optimize(h, DOSES, 3)
    output.show("Best doses, and any that tie with them", DOSES[best.ties])
    output.save("design", pc.plot_design(best, x_name="dose"))
    designs = {"best": best.points, "even": [-3, 0, 3], "central": [-1, 0, 1]}
    for name, doses in designs.items():
        for evidence in ("posterior_prior_ratio", "log"):
            estimate = h.expected_information(doses, evidence)
            output.record(
                "links", name, evidence, estimate.value, estimate.mcse, estimate.diagnosis
            )
        output.record("links", name, "efficiency", best.efficiency(doses), np.nan)
    output.show_recorded("links", "Expected test information, by simulation")
