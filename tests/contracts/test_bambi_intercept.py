"""Undocumented behavior of Bambi on which `backend.bambi_adapter` relies."""

import bambi
import numpy as np
import pandas as pd
import pytensor
import pytest


# Bambi 0.22 uses this deprecated xarray attribute.
@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated:FutureWarning")
def test_the_reported_intercept_is_the_centered_one_less_the_predictor_means_times_slopes():
    frame = pd.DataFrame({"x": [11.0, 12.0, 16.0], "y": [1.0, 2.5, 2.0]})
    model = bambi.Model("y ~ x", frame, priors={"sigma": 1.0})
    model.set_alias({"x": "slope"})
    assert model.center_predictors
    assert model.backend is None
    parameter = model.conditional_parameters["mu"]
    term = parameter.common_terms["x"]
    assert (parameter.intercept_term.name, term.name, term.alias) == ("Intercept", "x", "slope")
    np.testing.assert_array_equal(term.data, frame["x"])

    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        options = {"chains": 1, "random_seed": 0, "compute_convergence_checks": False}
        fit = model.fit(draws=100, tune=20, inference_method="pymc", progressbar=False, **options)
        compute_log_density = model.backend.model.compile_logp()
    assert fit.posterior.attrs["modeling_interface"] == "bambi"
    intercept, slope = (fit.posterior[name].values[0, -1] for name in ("Intercept", "slope"))
    centered = {"Intercept": intercept + frame["x"].mean() * slope, "slope": slope}
    np.testing.assert_allclose(compute_log_density(centered), fit.sample_stats["lp"][0, -1])
