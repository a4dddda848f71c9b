"""The constants with which a cure model's fit determines each subject's survival curve."""

import numpy as np
import pymc as pm

from pymc_compat.models.covariates import Covariates

# The dimensions of the binary and categorical covariates, and of all their levels.
FACTOR, LEVEL = "factor", "factor_level"
# The index of each level's covariate.
LEVEL_FACTOR = "factor_of_level"
INTERVAL_START = "interval_start"


def get_record_name(study: str, field: str) -> str:
    """Return the name of a study's constant "design", "is_missing" or "levels"."""
    return f"{study}_{field}"


def record_covariates(covariates: Covariates, *, standardize: bool) -> None:
    """Add each study's design matrix in the units of ``beta``, and the levels of its rows."""
    factors = {
        study: covariates.encoder.read_factors(table) for study, table in covariates.tables.items()
    }
    levels = [
        (index, f"{name}={level}")
        for index, (name, values) in enumerate(factors["current"].items())
        for level in values.categories
    ]
    if levels:
        owners, labels = zip(*levels, strict=True)
        pm.modelcontext(None).add_coords({FACTOR: list(factors["current"]), LEVEL: labels})
        pm.Data(LEVEL_FACTOR, np.array(owners), dims=LEVEL)
    for study, design in covariates.design.items():
        dims = (f"{study}_row", "term")
        values = design if standardize else covariates.center + covariates.scale * design
        pm.Data(get_record_name(study, "design"), np.nan_to_num(values), dims=dims)
        pm.Data(get_record_name(study, "is_missing"), np.isnan(values).astype("int8"), dims=dims)
        if levels:
            codes = np.column_stack([x.codes for x in factors[study].values()])
            indices = np.where(codes < 0, -1, codes + np.searchsorted(owners, np.unique(owners)))
            rows = covariates.rows[study]
            pm.Data(get_record_name(study, "levels"), indices[rows], dims=(dims[0], FACTOR))
