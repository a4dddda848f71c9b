"""Sections 5.2 and 5.3: many studies, and hierarchical against common-parameter models.

The dissertation gives no example, so the studies here are simulated.
"""

from typing import Any

import numpy as np
import pandas as pd
from arviz_base.labels import MapLabeller
from scipy import stats

import pymc_compat as pc
from case_studies.fitting import sample_model, save_with_caption
from case_studies.output import Output

PRIORS: dict[str, Any] = {"prior_sd": 5.0, "tau_scale": 0.5}


def simulate_studies() -> pd.DataFrame:
    """Simulate eight estimates of effects near 0.3, but for study F's, which is 1.2."""
    rng = np.random.default_rng(0)
    effect = pd.Series(rng.normal(0.3, 0.05, 8), index=[*"ABCDEFGH"])
    effect["F"] = 1.2
    se = rng.uniform(0.1, 0.2, 8)
    return pd.DataFrame({"estimate": effect + se * rng.standard_normal(8), "se": se})


def run(output: Output) -> None:
    """Find the outlier, then compare models (5.1) and (5.2), and add a study as in (5.3)."""
    studies = simulate_studies()
    output.show("Eight simulated studies", studies.round(3).T.to_string())

    # Under a flat prior each study's posterior is normal, and so is that of the rest pooled.
    def compute_pooled_posterior(names: pd.Index) -> object:
        estimate, se = studies.loc[names].to_numpy().T
        return stats.norm(np.average(estimate, weights=se**-2), np.sum(se**-2) ** -0.5)

    comparison = pc.compare_studies(
        {name: compute_pooled_posterior(pd.Index([name])) for name in studies.index},
        rest={name: compute_pooled_posterior(studies.index.drop(name)) for name in studies.index},
    )
    output.show("Pairwise, and each simulated study against the rest", comparison)
    plot = pc.plot_studies(comparison, labeller=MapLabeller({"x": "effect"}))
    save_with_caption(output, "studies", plot, "Eight simulated studies")

    seven = studies.iloc[:7]
    hierarchical = sample_model(pc.models.meta_analysis(seven, **PRIORS), 1)
    common = sample_model(pc.models.meta_analysis(seven, pooling="common", **PRIORS), 2)
    updated = sample_model(pc.models.meta_analysis(studies, **PRIORS), 3)
    names = ["mu", "theta_new"]
    for row, estimate in {
        "M_10, hierarchical with common": pc.compatibility(hierarchical, common, var_names=names),
        "I_10 from adding study H": pc.information_gain(hierarchical, updated, var_names=names),
    }.items():
        for name in names:
            value, mcse = estimate.value[name], estimate.mcse[name]
            output.record("section5.3", row, name, value, mcse, "simulated studies")
    output.show_recorded("section5.3", "Simulated studies A to G, in percent")
    plot = pc.plot_densities(
        {"hierarchical": hierarchical, "common": common, "hierarchical, with H": updated},
        var_names=names,
    )
    save_with_caption(output, "models", plot, "Simulated studies A to G")
