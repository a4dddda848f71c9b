import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pymc_compat as pc

SMALL = pd.DataFrame({"study": [*"NNNEEEE"], "age": [50, 61, 70, 48, 66, 55, 72.0]})


def estimate_weights(data, covariates="age", current="N"):
    return pc.estimate_propensity_weights(data, covariates, study="study", current=current)


def simulate_shifted_studies(shift, seed):
    ages = np.random.default_rng(seed).normal(np.repeat([shift, 0], [300, 900]))
    return pd.DataFrame({"study": np.repeat([*"NE"], [300, 900]), "age": ages})


def test_the_published_weights_of_beastt(outside_data):
    internal, external = (
        pd.read_csv(outside_data / "propensity" / f"{name}_binary_df.csv") for name in ("int", "ex")
    )
    data = pd.concat([external.assign(study="E"), internal.query("trt == 0").assign(study="N")])
    result = estimate_weights(data, [f"cov{number}" for number in range(1, 5)])
    assert [float(f"{weight:.3g}") for weight in result.weights[:4]] == [0.5, 0.405, 1.17, 1.2]
    assert (result.weights[~result.is_historical] == 1).all()
    assert result.diagnosis == ""


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=2, max_size=5))
def test_one_factor_is_balanced_exactly(counts):
    rows = [
        (study, f"level {level}", pair[0] / pair[1] if study == "E" else 1)
        for level, pair in enumerate(counts)
        for study, count in zip("NE", pair, strict=True)
        for _ in range(count)
    ]
    data = pd.DataFrame(rows, columns=["study", "site", "expected"])
    result = estimate_weights(data, "site")
    np.testing.assert_allclose(result.weights, data["expected"], rtol=1e-3)
    np.testing.assert_allclose(result.balance["smd_weighted"], 0, atol=1e-3)


def test_weights_remove_a_shift_and_do_not_depend_on_units(seed_offset):
    data = simulate_shifted_studies(0.4, seed_offset)
    result = estimate_weights(data)
    assert abs(result.balance.loc["age", "smd_weighted"]) < 0.05
    assert result.diagnosis == ""
    rescaled = estimate_weights(data.assign(age=1e9 + 1e6 * data["age"]))
    np.testing.assert_allclose(rescaled.weights, result.weights, rtol=1e-6)


def test_poor_overlap_is_diagnosed(seed_offset):
    assert "poor overlap" in estimate_weights(simulate_shifted_studies(3, seed_offset)).diagnosis
    new_site = pd.DataFrame({"study": [*"NNNNEEEEEE"], "site": [*"ABCCAAABBB"]})
    assert "50% of the current rows" in estimate_weights(new_site, "site").diagnosis


def test_weights_that_multiply_the_external_rows_are_diagnosed():
    result = estimate_weights(simulate_shifted_studies(0, 0), current="E")
    assert "sum to 900 for 300 external rows; keep a0 below 0.33" in repr(result)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (SMALL, {"current": "X"}, "current='X'.*'N', 'E'"),
        (SMALL, {"covariates": "sex"}, "one column 'sex'"),
        (SMALL, {"covariates": ["age", "study"]}, "other than 'study'"),
        (SMALL.assign(age=SMALL["age"].mask(SMALL.index == 2)), {}, "'age' is missing.*rows 2"),
        (SMALL.assign(age=np.arange(7)), {}, "no overlap"),
    ],
)
def test_invalid_input_raises_an_error_that_names_it(data, options, message):
    with pytest.raises(pc.CompatError, match=message):
        estimate_weights(data, **options)


def test_the_balance_plot_shows_both_differences():
    result = estimate_weights(SMALL)
    axes = pc.plot_balance(result).get_viz("plot")
    plotted = [collection.get_offsets()[0, 0] for collection in axes.collections]
    assert plotted == result.balance.loc["age", ["smd_unweighted", "smd_weighted"]].abs().tolist()


@pytest.mark.parametrize("backend", ["bokeh", "plotly"])
def test_the_balance_plot_uses_the_requested_backend(backend):
    assert pc.plot_balance(estimate_weights(SMALL), backend=backend).backend == backend
