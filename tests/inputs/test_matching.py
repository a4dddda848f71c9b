"""Every form of input gives the same answer, and parameters pair by name and label."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_base import extract, from_dict

import pymc_compat as pc

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(4, 1000)), RNG.normal(1, size=(4, 1000))


def make_labelled_fit(labels=("p", "q"), seed=1, **groups):
    rng = np.random.default_rng(seed)
    posterior = {
        "mu": rng.normal(size=(4, 1000)),
        "theta": rng.normal(5 * np.arange(len(labels)), 1, (4, 1000, len(labels))),
    }
    return from_dict(
        {"posterior": posterior} | groups, coords={"site": list(labels)}, dims={"theta": ["site"]}
    )


class InferenceData:
    """The part of ArviZ 0.x's container that is read."""

    def __init__(self, posterior):
        self.posterior = posterior

    def groups(self):
        return ["posterior"]


def build_input_forms(draws):
    tree = from_dict({"posterior": {"mu": draws}})
    dataset = tree["posterior"].to_dataset()
    frame = dataset.to_dataframe()
    return {
        "tree": tree,
        "node": tree["posterior"],
        "InferenceData": InferenceData(dataset),
        "dataset": dataset,
        "transposed": dataset.transpose("draw", "chain"),
        "extracted": extract(tree, keep_dataset=True),
        "data array": dataset["mu"],
        "dict": {"mu": draws},
        "indexed frame": frame,
        "shuffled frame": frame.reset_index().sample(frac=1, random_state=0),
        "bare frame": pd.DataFrame({"mu": draws.ravel()}),
        "series": pd.Series(draws.ravel()),
        "vector": draws.ravel(),
        "list": draws.tolist(),
        "fit": pc.Fit(tree, log_weights=np.zeros(draws.shape)),
    }


@pytest.mark.parametrize("form", build_input_forms(A))
def test_every_input_form_gives_the_same_summary(form):
    result = pc.summary(build_input_forms(A)[form], build_input_forms(B)["tree"])
    assert list(result.index) == ["mu"]
    np.testing.assert_allclose(result.iloc[:, :-1], pc.summary(A, B).iloc[:, :-1], rtol=1e-9)


def test_results_are_labelled_like_the_input():
    tree = make_labelled_fit()
    assert isinstance(pc.compatibility(A, B).value, float)
    assert pc.compatibility(tree, tree).value["theta"].dims == ("site",)
    array = tree["posterior"]["theta"]
    assert pc.compatibility(array, array).value.sel(site="q") == 100


def test_arviz_0_file_agrees_with_its_posterior_group(outside_data):
    path = outside_data / "draws/arviz/centered_eight.nc"
    tree = xr.load_datatree(path)
    for data in (str(path), tree, tree["posterior"], tree["posterior"].to_dataset()):
        pd.testing.assert_frame_equal(pc.summary(data).iloc[:, :-1], pc.summary(path).iloc[:, :-1])
    assert "theta[Choate]" in pc.summary(path).index


def test_summary_is_invariant_to_variable_label_and_axis_order():
    a, b = make_labelled_fit(), make_labelled_fit(seed=2)["posterior"].to_dataset()
    permuted = b[["theta", "mu"]].isel(site=[1, 0]).transpose("site", "chain", "draw")
    pd.testing.assert_frame_equal(pc.summary(a, permuted), pc.summary(a, b))
    assert pc.summary(a, permuted)["compat"].min() > 99


def test_unmatched_labels_are_listed():
    a, b = make_labelled_fit(("p", "q")), make_labelled_fit(("p", "r"))
    with pytest.raises(pc.MatchError, match=r"'q'.*'r'"):
        pc.summary(a, b)
    assert list(pc.summary(a, b, coords={"site": "p"}).index) == ["mu", "theta[p]"]


def test_selection_and_renaming():
    a = make_labelled_fit()
    b = a["posterior"].to_dataset().rename(mu="alpha")
    assert pc.summary(a, b).attrs["left_out"] == {
        "mu": "only in reference",
        "alpha": "only in other",
    }
    assert pc.summary(a, b, rename={"alpha": "mu"}).loc["mu", "compat"] == 100
    assert list(pc.summary(a, var_names="~theta").index) == ["mu"]
    assert len(pc.summary(a, var_names="^th", filter_vars="regex")) == 2
    with pytest.raises(pc.MatchError, match="'mu' was requested, but is only in reference"):
        pc.summary(a, b, var_names=["mu"])
    with pytest.raises(pc.MatchError, match="nope"):
        pc.summary(a, var_names="nope")
    with pytest.raises(pc.MatchError, match="reference has x; other has y"):
        pc.summary({"x": A}, {"y": B})
    with pytest.raises(pc.InputError, match="no group 'prior'"):
        pc.summary(a, group="prior")


def test_custom_sample_dimensions():
    renamed = xr.DataArray(A, dims=("walker", "step"))
    result = pc.compatibility(renamed, B, sample_dims=["walker", "step"])
    assert result.value == pc.compatibility(A, B).value
    with pytest.raises(pc.InputError, match="sample_dims"):
        pc.compatibility(renamed, B)


@pytest.mark.parametrize("dims", [{}, {"fitted": ["row"], "y": ["row"]}])
@pytest.mark.parametrize("sizes", [(30, 30), (5, 8)])
def test_per_observation_variables_are_excluded_unless_requested(dims, sizes):
    a, b = (
        from_dict(
            {
                "posterior": {"mu": A, "fitted": A[..., None] + np.arange(n)},
                "observed_data": {"y": np.arange(n)},
            },
            dims=dims,
        )
        for n in sizes
    )
    table = pc.summary(a, b)
    assert list(table.index) == ["mu"]
    assert "per observation): fitted" in repr(table)
    assert len(pc.summary(a, var_names="fitted")) == sizes[0]


@pytest.mark.parametrize(("value", "count"), [(np.nan, "1 NaN"), (np.inf, "1 infinite")])
def test_nonfinite_draws_are_counted_and_named(value, count):
    tree = make_labelled_fit()
    tree["posterior"]["theta"][2, 5, 1] = value
    with pytest.raises(pc.InputError, match=rf"'theta\[q\]' of other has .*{count}"):
        pc.summary(make_labelled_fit(), tree)


def test_array_with_more_chains_than_draws_is_rejected():
    assert len(pc.summary(A)) == 1
    with pytest.raises(pc.InputError, match=r"axes.*\(4000, 2\)"):
        pc.summary(np.ones((4000, 2)))


def test_sampler_lp_is_ignored():
    tables = [
        pc.summary(make_labelled_fit(**groups), make_labelled_fit(seed=2), joint=True)
        for groups in ({}, {"sample_stats": {"lp": A}}, {"sample_stats": {"lp": -A}})
    ]
    for table in tables[1:]:
        pd.testing.assert_frame_equal(table, tables[0])


@pytest.mark.parametrize("weights", [np.zeros(7), np.full(4000, np.nan), np.full(4000, -np.inf)])
def test_invalid_log_weights_are_rejected(weights):
    with pytest.raises(pc.InputError, match="log_weights"):
        pc.summary(pc.Fit(A, log_weights=weights))
