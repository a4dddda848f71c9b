"""Two-arm binomial designs whose exact error rates other packages give."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm

import pymc_compat as pc

# The weight and the two shapes of each component of the prior in RBesT 1.12's introduction.
MAP_PRIOR = np.array(
    [
        (0.4723034, 29.9536521, 92.5626364),
        (0.2187767, 19.8356785, 42.1699658),
        (0.1773941, 11.4688323, 53.2523489),
        (0.1315259, 2.1945470, 4.7800841),
    ]
)


class TwoArmDesign(NamedTuple):
    """A design, with its exact `rates` at each pair of true (control, treated) rates."""

    name: str
    build_model: Callable[[], pm.Model]
    historical: str | None
    a0: float
    decision: str
    truths: list[tuple[float, float]]
    rates: list[float]

    def compute_rates(self, model: pm.Model, seed: int) -> pc.OperatingCharacteristics:
        """Enumerate the outcomes."""
        scenarios = [{"control": control, "treated": treated} for control, treated in self.truths]
        return pc.operating_characteristics(
            model,
            self.historical,
            scenarios,
            self.decision,
            rules=self.a0,
            random_seed=seed,
            progressbar=False,
        )


def build_mixture_prior_model() -> pm.Model:
    """Compare 24 treated patients with 6 controls, under a robust mixture prior."""
    weights, alpha, beta = np.vstack([MAP_PRIOR * [0.8, 1, 1], [0.2, 1, 1]]).T
    with pm.Model() as model:
        control = pm.Mixture("control", weights / weights.sum(), pm.Beta.dist(alpha, beta))
        pm.Binomial("control_events", 6, control, observed=1)
        pm.Binomial("treated_events", 24, pm.Beta("treated", 0.5, 1), observed=14)
    return model


def build_non_inferiority_model() -> pm.Model:
    """Compare 650 treated patients with 217 controls, as in BayesPPD 1.1.3's vignette."""
    with pm.Model() as model:
        control, treated = (pm.Beta(name, 1e-4, 1e-4) for name in ("control", "treated"))
        pm.Binomial("control_events", 217, control, observed=20)
        pm.Binomial("treated_events", 650, treated, observed=60)
        pm.Binomial("history", [535, 304], control, observed=[44, 33])
    return model


DESIGNS = [
    TwoArmDesign(
        "RBesT",
        build_mixture_prior_model,
        None,
        0,
        "P(treated > control) > 0.95",
        [(0.25, 0.25), (0.5, 0.5), (0.7, 0.7), (0.258, 0.258 + 0.368)],
        [0.01795, 0.18992, 0.18695, 0.800],
    ),
    TwoArmDesign(
        "BayesPPD",
        build_non_inferiority_model,
        "history",
        0.3,
        "P(treated - control < 0.041) >= 0.95",
        [(0.092, 0.092), (0.092, 0.092 + 0.041)],
        [0.8039, 0.0287],
    ),
]
