"""The reports on a mixture prior and on propensity weights."""

from contextlib import suppress

from pymc_compat.borrowing.priors.mixture import MixturePrior
from pymc_compat.borrowing.propensity import PropensityWeights
from pymc_compat.errors import CompatError
from pymc_compat.plots.balance import plot_balance
from pymc_compat.plots.densities import plot_densities
from pymc_compat.reports.figures import render_figure
from pymc_compat.reports.section import ReportTable, Section

_BALANCE_MEANINGS = {
    "mean_current": "The mean in the current study.",
    "mean_external": "The mean of the external rows.",
    "mean_weighted": "Their mean after weighting.",
    "smd_unweighted": "The difference of the means before weighting, in standard deviations.",
    "smd_weighted": "The same after weighting. Below 0.1 is usually taken as negligible.",
}


def build_mixture_prior_section(prior: MixturePrior) -> Section:
    """State a prior's components, moments and effective sample size."""
    findings = [f"{prior.describe()}."]
    # A normal mixture without sigma has no size, nor has one whose ELIR integral diverges.
    with suppress(CompatError):
        findings.append(f"Its effective sample size (ELIR) is {prior.compute_ess():.1f}.")
    return Section(
        "What is the prior?",
        findings,
        [
            ReportTable(
                "Components", prior.components.map("{:.6g}".format).rename_axis("component"), {}
            )
        ],
        [
            render_figure(
                "The prior density.", plot_densities, {"prior": prior}, visuals={"title": False}
            )
        ],
        {},
        {"family": prior.family},
    )


def build_propensity_section(weights: PropensityWeights) -> Section:
    """State the effective size of the weighted external rows, and the covariate balance."""
    return Section(
        "How comparable are the external controls?",
        [f"{weights.describe()}.", *(f"Caution: {x}." for x in weights.diagnosis.diagnostics)],
        [ReportTable("Covariate balance", weights.balance.map("{:.3g}".format), _BALANCE_MEANINGS)],
        [render_figure("Balance before and after weighting.", plot_balance, weights)],
        {},
        {"weights": "the odds of being in the current study, by logistic regression"},
    )
