"""Design and analyse a trial with the eight historical control arms of Baeten et al. (2013)."""

from typing import Any

import pandas as pd
import pymc as pm

import pymc_compat as pc
from case_studies.output import Output

ARMS = {"events": [23, 12, 19, 9, 39, 6, 9, 10], "trials": [107, 44, 51, 39, 139, 20, 78, 35]}
DECISION = "P(treated > control) > 0.95"


def run(output: Output) -> None:
    """Derive a robust prior, find a sample size with exact error rates, and analyse the trial."""
    arms = pc.models.meta_analysis(pd.DataFrame(ARMS), likelihood="binomial", prior_sd=2)
    draws = pc.sample_posterior(arms, None, 0, draws=5000, random_seed=1).posterior["p_new"]
    prior = pc.fit_mixture_prior(draws).robustify(0.2)
    output.show(f"Robust prior, worth {prior.compute_ess():.0f} patients", prior)
    output.record("prior", "robust", "ESS", prior.compute_ess())

    def build_model(size: int, treated: int = 0, controls: int = 0) -> pm.Model:
        with pm.Model() as model:
            rate = pm.Beta("treated", 0.5, 1)
            pm.Binomial("x", pm.Data("n", size * 4 // 5), rate, observed=treated)
            pm.Binomial("y", pm.Data("m", size // 5), prior.to_pymc("control"), observed=controls)
        return model

    null = [{"control": rate, "treated": rate} for rate in (0.15, 0.25, 0.3)]
    alternative = {"control": 0.25, "treated": 0.65}
    options: dict[str, Any] = {"null": null, "alternative": alternative, "random_seed": 1}
    search = pc.find_sample_size(build_model, None, range(20, 45, 5), DECISION, **options)
    output.show("Exact error rates at 4:1 allocation", search)
    output.record("design", "least", "sample size", search.sample_size or float("nan"))
    output.save("sample_size", pc.plot_sample_size(search))

    fit = pc.sample_posterior(build_model(30, 14, 1), None, 0, draws=5000, random_seed=1)
    probability = float((fit.posterior["treated"] > fit.posterior["control"]).mean())
    output.show("P(treated > control) after 14/24 against 1/6", f"{probability:.3f}")
    output.record("analysis", "14/24 against 1/6", "probability", probability)
    pc.report([fit, search], output.directory / "report.html", decision=DECISION)
