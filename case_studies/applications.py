"""Section 4.5: information lost to interval censoring, and a prior that conflicts with the data.

The dissertation gives no example, so the data here are simulated.
"""

from itertools import combinations

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from scipy import stats

import pymc_compat as pc
from case_studies.fitting import MEASURES, sample_model, save_with_caption
from case_studies.output import Output


def run(output: Output) -> None:
    """Run both applications."""
    run_interval_censoring(output)
    run_prior_conflict(output)


def build_recovery_model(days: NDArray[np.float64], step: float) -> pm.Model:
    """Model lognormal times that are seen exactly (`step` 0) or only every `step` days."""
    with pm.Model() as model:
        log_time = pm.Normal("mu", 0, 10), pm.HalfNormal("sigma", 2)
        if step == 0:
            pm.LogNormal("time", *log_time, observed=days)
        else:
            visit, count = np.unique(np.ceil(days / step), return_counts=True)
            cdf_at_visit, cdf_at_previous_visit = (
                pm.math.exp(pm.logcdf(pm.LogNormal.dist(*log_time), np.maximum(step * end, 1e-9)))
                for end in (visit, visit - 1)
            )
            pm.Potential("time", (count * pm.math.log(cdf_at_visit - cdf_at_previous_visit)).sum())
    return model


def run_interval_censoring(output: Output) -> None:
    """Measure what exact times gain over daily and weekly visits."""
    days = np.random.default_rng(0).lognormal(np.log(8), 0.5, 200)
    steps = {"weekly": 7, "daily": 1, "exact": 0}
    fits = {
        name: sample_model(build_recovery_model(days, step), step) for name, step in steps.items()
    }
    for coarse, fine in combinations(fits, 2):
        for symbol, measure in MEASURES.items():
            estimate = measure(fits[coarse], fits[fine])
            for name in ("mu", "sigma"):
                value, mcse = estimate.value[name], estimate.mcse[name]
                row, column = f"{coarse} to {fine}", f"{symbol}_10 {name}"
                output.record("section4.5 censoring", row, column, value, mcse, "simulated times")
    output.show_recorded("section4.5 censoring", "200 simulated recovery times, in percent")
    plot = pc.plot_densities(fits)
    save_with_caption(output, "interval_censoring", plot, "Simulated recovery times")


def run_prior_conflict(output: Output) -> None:
    """Show that the sign of the gain from prior to posterior does not detect conflict."""
    estimate, se = 2.0, 0.1
    priors = {
        "vague, centred at 2": (2, 10),
        "vague, centred at 0": (0, 10),
        "conflicting": (0, 0.3),
    }
    for name, (mean, sd) in priors.items():
        variance = 1 / (sd**-2 + se**-2)
        prior = stats.norm(mean, sd)
        posterior = stats.norm(variance * (mean / sd**2 + estimate / se**2), np.sqrt(variance))
        columns = {
            "I_10": pc.information_gain(prior, posterior).value,
            "conflict_p": pc.summary(prior, pooled=posterior)["conflict_p"].item(),
        }
        for column, value in columns.items():
            output.record("section4.5 prior", name, column, value, note="exact")
    output.show_recorded("section4.5 prior", "Three priors for an estimate of 2 with error 0.1")
    output.show(
        "Reading",
        "The gain is as negative under a harmless vague prior as under the conflicting one.\n"
        "Only conflict_p tells them apart.",
    )
