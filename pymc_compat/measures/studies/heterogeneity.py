"""Whether many studies conflict on a parameter, and whether one outlier is the cause."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from pymc_compat._typing import Columns
from pymc_compat.measures.marginal.parameters import Parameter
from pymc_compat.measures.verdicts import (
    SIGNIFICANCE_LEVEL,
    Verdict,
    classify_conflicts,
    compute_p_value_bounds,
)
from pymc_compat.numerics.conflict.heterogeneity import Heterogeneity, estimate_heterogeneity
from pymc_compat.numerics.conflict.independent import estimate_independent_conflict
from pymc_compat.numerics.conflict.normal_scores import NormalScoreCurves
from pymc_compat.numerics.conflict.p_values import compute_chi_p_value

# A study is the outlier only if the others' Q has at least this p-value. It is also the
# probability that one true outlier among agreeing studies is reported as heterogeneity.
MIN_REMAINING_Q_P = 0.01
# The two kinds of conflict, in the column ``verdict``.
OUTLIER, HETEROGENEOUS = "outlier", "heterogeneous"


def compute_heterogeneity_columns(
    parameter: Parameter,
    names: Sequence[str],
    rest_names: dict[str, str],
    is_constant: bool,
    has_failed: bool,
) -> Columns:
    """Return Q, I², the p-values and their MCSEs, and the candidate for ``outlier``.

    `is_constant` and `has_failed` say whether any input is constant, which leaves everything
    undefined, or failed its checks, which leaves the p-values undefined.
    """
    study_count, degrees_of_freedom = len(names), len(names) - 1
    marginals = [parameter.get_marginal(name) for name in names]
    if is_constant:
        undefined = np.full(study_count, np.nan)
        estimate = Heterogeneity(np.nan, np.nan, undefined, undefined, undefined)
    else:
        estimate = estimate_heterogeneity(NormalScoreCurves.from_distributions(marginals))
    q, q_root = estimate.q, np.sqrt(estimate.q)
    q_p, q_p_mcse = compute_chi_p_value(
        q_root, estimate.q_mcse / (2 * max(q_root, 1e-6)), degrees_of_freedom
    )
    if rest_names and not is_constant:
        rests = [parameter.get_marginal(rest_names[name]) for name in names]
        conflict_p, conflict_p_mcse = estimate_independent_conflict(marginals, rests)
    else:
        conflict_p, conflict_p_mcse = compute_chi_p_value(
            estimate.distances, estimate.distance_mcses
        )
    p_values = {
        "conflict_p": conflict_p,
        "mcse_conflict_p": conflict_p_mcse,
        "Q_p": q_p,
        "mcse_Q_p": q_p_mcse,
    }

    # The most distant study, with a Bonferroni adjustment for its selection.
    index = int(estimate.distances.argmax())
    p_values["outlier_p"] = np.minimum(study_count * conflict_p[index], 1)
    p_values["mcse_outlier_p"] = np.minimum(study_count * conflict_p_mcse[index], 0.5)
    _, max_outlier_p = compute_p_value_bounds(p_values["outlier_p"], p_values["mcse_outlier_p"])
    is_candidate = (
        study_count > 2
        and max_outlier_p < SIGNIFICANCE_LEVEL
        and estimate.distances[index] ** 2 > (q - degrees_of_freedom) / 2
        and chdtrc(degrees_of_freedom - 1, estimate.q_without[index]) > MIN_REMAINING_Q_P
    )

    # I² has a kink where Q equals its degrees of freedom, so its MCSE is a secant's.
    i2_lower, i2, i2_upper = 100 - 100 * degrees_of_freedom / np.maximum(
        q + estimate.q_mcse * np.array([-2, 0, 2]), degrees_of_freedom
    )
    p_values = {name: value * (np.nan if has_failed else 1) for name, value in p_values.items()}
    return {
        "Q": q,
        "mcse_Q": estimate.q_mcse,
        "I2": i2,
        "mcse_I2": np.maximum(i2_upper - i2, i2 - i2_lower) / 2,
        **p_values,
        "outlier": names[index] if is_candidate else "",
    }


def classify_study_conflicts(overall: pd.DataFrame, study_count: int, adjust: bool) -> pd.Series:
    """Return a `Verdict` per parameter. With `adjust`, the parameters are one family of tests."""
    # Q has most power against a general scatter, and the outlier test against one study. Each
    # gets half of the level, except for two studies, where they are the same test.
    uses_q = (overall["Q_p"] <= overall["outlier_p"]) | (study_count == 2)
    test_count = 1 if study_count == 2 else 2
    columns = {
        f"{prefix}conflict_p": test_count
        * overall[f"{prefix}Q_p"].where(uses_q, overall[f"{prefix}outlier_p"])
        for prefix in ("", "mcse_")
    }
    return classify_conflicts(overall[["diagnosis"]].assign(**columns), adjust)


def add_verdict_column(overall: pd.DataFrame, study_count: int) -> None:
    """Insert each parameter's ``verdict``, and keep its ``outlier`` only if that is a conflict."""
    verdicts = classify_study_conflicts(overall, study_count, adjust=False)
    is_conflict = verdicts == Verdict.CONFLICT
    overall["outlier"] = overall["outlier"].where(is_conflict, "")
    kinds = np.where(overall["outlier"] != "", OUTLIER, HETEROGENEOUS)
    texts = np.where(is_conflict, kinds, verdicts.map(str))
    overall.insert(overall.columns.get_loc("outlier"), "verdict", texts)
