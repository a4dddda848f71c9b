import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pymc_compat as pc
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.inputs.source import resolve_source

# Element i is centred on 10 i, so a wrong pairing is detected.
DRAWS = np.random.default_rng(0).normal(size=(1, 50, 3)) + np.array([0, 10, 20])


def make_frame(*names):
    return pd.DataFrame(DRAWS[0, :, : len(names)], columns=names)


def make_labelled_fit(labels):
    return xr.Dataset({"theta": (("chain", "draw", "site"), DRAWS)}, {"site": labels})


STAN = make_frame("theta.1", "theta.2", "theta.3")
ZERO_BASED = {"theta": DRAWS}
NAMED = make_labelled_fit(["a", "b", "c"])


def match_labels(a, b, **selection):
    """Return the labels, after asserting that the paired columns are equal."""
    matched = match_inputs({"a": a, "b": b}, Selection(**selection))
    for _, columns in matched.iterate_columns():
        np.testing.assert_array_equal(columns["a"], columns["b"])
    return matched.labels


@pytest.mark.parametrize(
    "other",
    [
        make_frame("theta[1]", "theta[2]", "theta[3]").iloc[:, ::-1],
        make_frame("theta.1.", "theta.2.", "theta.3."),
        {f"theta[{i + 1}]": DRAWS[..., i] for i in range(3)},
        make_labelled_fit([1, 2, 3]),
        make_labelled_fit(["1", "2", "3"]).isel(site=[2, 0, 1]),
    ],
    ids=["brackets", "mangled by R", "dict", "numbered sites", "numbers as text"],
)
def test_equal_indices_pair_in_every_notation(other):
    assert match_labels(STAN, other) == ["theta[1]", "theta[2]", "theta[3]"]


def test_header_labels_pair_with_a_labelled_dimension():
    sites = ["Ames", "Washington, DC", "St. Paul"]
    columns = make_frame(*(f"theta[{site}]" for site in sites))
    assert match_labels(make_labelled_fit(sites), columns.iloc[:, ::-1]) == list(columns)


@pytest.mark.parametrize(
    ("other", "first", "selection"),
    [
        (ZERO_BASED, "0", {}),
        (ZERO_BASED, "0", {"coords": {"theta_dim_0": [1, 2]}}),
        (make_frame("theta[0]", "theta[1]", "theta[2]"), "0", {}),
        (NAMED, "a", {}),
    ],
)
def test_ambiguous_pairing_reports_both_notations_and_rename(other, first, selection):
    with pytest.raises(pc.MatchError, match=rf"theta\[1\].*theta\[{first}\].*rename="):
        match_labels(STAN, other, **selection)


def test_ambiguous_pairing_is_reported_for_labelled_observations():
    observed = xr.Dataset({"y": ("site", [1.0, 2.0, 3.0])}, NAMED.coords)
    fit = xr.DataTree.from_dict({"posterior": NAMED, "observed_data": observed})
    with pytest.raises(pc.MatchError, match=r"theta\[1\].*theta\[a\]"):
        match_labels(STAN, fit)


def test_partial_matrices_with_different_origins_are_rejected():
    with pytest.raises(pc.MatchError, match="differ"):
        match_labels(
            make_frame("L[1,1]", "L[2,1]", "L[2,2]"), make_frame("L[0,0]", "L[1,0]", "L[1,1]")
        )


def test_unselected_ambiguous_array_is_ignored():
    mu = DRAWS[..., 0]
    assert match_labels(STAN.assign(mu=mu[0]), ZERO_BASED | {"mu": mu}, var_names="mu") == ["mu"]


@pytest.mark.parametrize(
    ("other", "rename", "labels"),
    [
        (NAMED, {"theta[*]": "theta[*]"}, "abc"),
        (ZERO_BASED, {"theta[*]": "theta[*]"}, "123"),
        ({"t": DRAWS}, {"t[*]": "theta[*]"}, "123"),
        (ZERO_BASED, {f"theta.{i + 1}": f"theta[{i}]" for i in range(3)}, "012"),
        (NAMED, {"theta[1]": "theta[a]", "theta[2]": "theta[b]", "theta[3]": "theta[c]"}, "abc"),
        (make_frame("x", "y", "z"), {"x": "theta[1]", "y": "theta[2]", "z": "theta[3]"}, "123"),
        (make_frame("t.1", "t.2", "t.3"), {"t": "theta"}, "123"),
    ],
)
def test_rename_maps_elements(other, rename, labels):
    assert match_labels(STAN, other, rename=rename) == [f"theta[{label}]" for label in labels]


def test_pairing_by_position_does_not_relabel_other_variables():
    a = NAMED.assign(eta=NAMED["theta"])
    b = make_labelled_fit(["x", "y", "z"]).rename(theta="eta").assign(theta=lambda d: d["eta"])
    with pytest.raises(pc.MatchError, match="'eta'"):
        match_labels(a, b, rename={"theta[*]": "theta[*]"})


@pytest.mark.parametrize(
    ("other", "rename", "message"),
    [
        (ZERO_BASED, {"theta[9]": "theta[0]"}, r"theta\[9\], which no fit has"),
        (ZERO_BASED, {"eta[*]": "eta[*]"}, "which no fit has"),
        (ZERO_BASED, {"theta[1]": "theta[0]"}, "map every element"),
        ({"theta": DRAWS[..., :2]}, {"theta[*]": "theta[*]"}, "its shape"),
        (make_frame("theta_1", "theta_2", "theta_3"), {}, r"theta\[1\].*theta_1.*rename="),
    ],
)
def test_missing_or_invalid_rename_is_rejected(other, rename, message):
    with pytest.raises(pc.MatchError, match=message):
        match_labels(STAN, other, rename=rename)


def test_index_and_statistic_columns_are_not_parameters():
    rows = make_frame("mu").assign(**{".chain": 1, ".draw": range(50), "lp__": -1.0})
    assert match_labels(rows, rows) == ["mu"]


def test_weights_follow_their_rows_when_chains_are_sorted():
    rows = pd.DataFrame({"chain": [1, 0, 1, 0], "mu": [1.0, 2.0, 3.0, 4.0]})
    log_weights = np.log(rows["mu"])
    for data in (
        pc.Fit(rows, log_weights=log_weights),
        rows.assign(**{".log_weight": log_weights}),
    ):
        source = resolve_source("a", data)
        np.testing.assert_allclose(source.weights, source.dataset["mu"].values.ravel() / 10)
