"""`historical`, `current` and `row_weights` become the groups of a weighted model."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_compat as pc
from pymc_compat.backend.data_roles import assign_data_roles

IS_HISTORICAL = np.array([True, True, False, True])


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("y", mu, observed=np.arange(4.0))
        pm.MvNormal("pair", mu * np.ones(2), np.eye(2), observed=np.zeros((3, 2)))
    return model


@pytest.fixture(scope="module")
def bambi_model():
    study = pd.Categorical(["b", "a", "a", "new", "b"])
    data = pd.DataFrame({"y": [1.0, 2, 4, 3, 7], "x": [0, 1, np.nan, 2, 3], "study": study})
    return bmb.Model("y ~ x", data.assign(old=data["study"] != "new"), dropna=True)


def to_lists(groups):
    return {
        group: {term: None if x is None else x.tolist() for term, x in terms.items()}
        for group, terms in groups.items()
    }


def test_name_selects_a_whole_term(model):
    assert to_lists(assign_data_roles(model, "y").build_groups()) == {
        "historical": {"y": None},
        "current": {"pair": None},
    }


def test_no_historical_data_gives_an_empty_group(model):
    assert to_lists(assign_data_roles(model, None).build_groups()) == {
        "historical": {},
        "current": {"y": None, "pair": None},
    }


def test_row_weights_apply_to_historical_and_current_rows(model):
    weights = {"y": [0.5, 2, 3, 0], "pair": [1, 2, 3]}
    roles = assign_data_roles(model, {"y": pd.Series(IS_HISTORICAL)}, row_weights=weights)
    assert to_lists(roles.build_groups()) == {
        "historical": {"y": [0.5, 2, 0, 0]},
        "current": {"y": [0, 0, 3, 0], "pair": [1, 2, 3]},
    }


def test_mask_omits_missing_observations():
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.Normal("y", pm.Normal("mu"), observed=[1.0, np.nan, 2, 3])
    groups = assign_data_roles(model, {"y": IS_HISTORICAL}).build_groups()
    assert to_lists(groups)["historical"] == {"y_observed": [1, 0, 1]}


def test_bambi_study_column_gives_one_group_per_study(bambi_model):
    roles = assign_data_roles(bambi_model, "study", "new")
    assert to_lists(roles.build_groups(by_study=True)) == {
        "historical b": {"y": [1, 0, 0, 1]},
        "historical a": {"y": [0, 1, 0, 0]},
        "current": {"y": [0, 0, 1, 0]},
    }
    assert roles.order_by_study(bambi_model, {"a": 0.1, "b": 0.2}, "a0") == [0.2, 0.1]
    by_indicator = assign_data_roles(bambi_model, "old")
    assert to_lists(by_indicator.build_groups()) == to_lists(roles.build_groups())


@pytest.mark.parametrize("current", [None, "unknown"])
def test_study_column_requires_a_current_label(bambi_model, current):
    with pytest.raises(pc.InputError, match="Choose from: 'b', 'a', 'new'"):
        assign_data_roles(bambi_model, "study", current)


@pytest.mark.parametrize(
    ("historical", "row_weights", "message"),
    [
        ({"y": [True, False]}, None, "mask of 'y' in historical has length 2.* 4 rows"),
        ({"y": [0, 1, 2, 3]}, None, "not row indices"),
        ({"y": list("abcd")}, None, "True or False"),
        ({"y": [False] * 4}, None, "marks no observed row"),
        ({"y": [True] * 4, "pair": None}, None, "no current data"),
        ({"y": {"a": IS_HISTORICAL, "b": IS_HISTORICAL}}, None, "no row in common"),
        ({"z": IS_HISTORICAL}, None, "historical names 'z'"),
        ("y", {"y": [1, 1, -2, 1]}, r"row_weights\['y'\] must not be negative, but has -2"),
        ("y", {"y": [1, 1, np.nan, 1]}, "missing or infinite"),
        ("y", {"pair": np.ones((3, 2))}, r"shape \(3, 2\).* 3 rows"),
        ("y", np.ones(4), "row_weights must be a dict"),
        ("y", {"mu": [1]}, "row_weights names 'mu'"),
    ],
)
def test_invalid_input_is_named(model, historical, row_weights, message):
    with pytest.raises(pc.InputError, match=message):
        assign_data_roles(model, historical, row_weights=row_weights)
