from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from arviz_base import from_dict
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pymc_compat as pc
from pymc_compat.measures.marginal import parameters

MEANS = {"A": 0.0, "B": 0.6, "C": -0.5, "D": 3.0}
SDS = {"A": 1.0, "B": 0.8, "C": 1.2, "D": 1.0}
EXACT = {name: stats.norm(MEANS[name], SDS[name]) for name in MEANS}
WEIGHTS = {"A": 1, "B": 2, "C": 3, "D": 4}


def simulate_studies(seed):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(MEANS[name], SDS[name], (4, 500)) for name in MEANS}


def test_matrix_and_summaries_are_those_of_the_pairs():
    fits = simulate_studies(0)
    result = pc.compare_studies(fits, weights=WEIGHTS, n_cells=6)
    pairs = {
        (a, b): pc.compatibility(fits[a], fits[b], n_cells=6) for a, b in combinations(fits, 2)
    }
    errors = result.pairwise["mcse_compat"].squeeze().to_pandas()
    for (a, b), estimate in pairs.items():
        assert result.matrix().loc[a, b] == result.matrix().loc[b, a]
        assert result.matrix().loc[a, b] == pytest.approx(estimate.value)
        assert errors.loc[a, b] == pytest.approx(estimate.mcse)
    values = pd.Series({pair: estimate.value for pair, estimate in pairs.items()})
    overall = result.overall.iloc[0]
    for name in ("min", "max", "mean", "median"):
        assert overall[name] == pytest.approx(values.agg(name))
    products = [WEIGHTS[a] * WEIGHTS[b] for a, b in pairs]
    assert overall["weighted_mean"] == pytest.approx(np.average(values, weights=products))
    assert result.by_study["compat_mean"].iloc[0] == pytest.approx(values["A"].mean())
    assert overall["least_compatible"] == "D"


def test_errors_of_means_allow_for_shared_studies(seed_offset):
    def compute_means(fits):
        result = pc.compare_studies(fits)
        overall, by_study = result.overall, result.by_study
        return np.vstack(
            [overall[["mean", "mcse_mean"]], by_study[["compat_mean", "mcse_compat_mean"]]]
        )

    runs = np.array([compute_means(simulate_studies(seed_offset + seed)) for seed in range(100)])
    covered = np.abs(runs[..., 0] - compute_means(EXACT)[:, 0]) <= 2 * runs[..., 1]
    assert 0.9 <= covered.mean() <= 0.99


@given(st.lists(st.floats(-3, 3), min_size=2, max_size=4), st.sampled_from([1e-9, 1, 1e9]))
def test_cochran_q_of_equal_precisions_is_a_sum_of_squares(means, unit):
    fits = {number: stats.norm(mean * unit, unit) for number, mean in enumerate(means)}
    overall = pc.compare_studies(fits).overall.iloc[0]
    q, degrees_of_freedom = len(means) * np.var(means), len(means) - 1
    assert overall["Q"] == pytest.approx(q, abs=1e-9)
    assert overall["Q_p"] == pytest.approx(stats.chi2.sf(q, degrees_of_freedom))
    assert overall["I2"] == pytest.approx(
        100 * (q - degrees_of_freedom) / q if q > degrees_of_freedom else 0, abs=1e-6
    )


def test_two_studies_have_the_usual_z_test_and_no_outlier():
    result = pc.compare_studies({"a": stats.norm(0, 3), "b": stats.norm(10, 4)})
    np.testing.assert_allclose(result.by_study["conflict_p"], 2 * stats.norm.sf(2))
    assert result.overall[["Q", "least_compatible"]].iloc[0].tolist() == [pytest.approx(4), ""]


def test_each_study_is_sorted_and_partitioned_once(monkeypatch):
    spies = {
        name: Mock(wraps=getattr(parameters, name)) for name in ("group_rows", "find_hpd_regions")
    }
    for name, spy in spies.items():
        monkeypatch.setattr(parameters, name, spy)
    pc.compare_studies(dict(enumerate(np.random.default_rng(0).normal(size=(50, 1000)))))
    assert [spy.call_count for spy in spies.values()] == [50, 50]


def test_a_constant_affects_only_what_depends_on_it():
    fits = {name: {"x": draws, "y": draws} for name, draws in simulate_studies(0).items()}
    fits["B"]["y"] = np.ones((4, 500))
    result = pc.compare_studies(fits)
    assert result.overall.loc["x", "diagnosis"] == ""
    assert "constant in B" in result.overall.loc["y", "diagnosis"]
    assert result.overall.loc["y", ["min", "mean", "Q"]].isna().all()
    assert result.overall.loc["y", "verdict"] == "not tested"
    assert result.matrix("y").loc["A", "C"] == result.matrix("x").loc["A", "C"]
    heavy = pc.compare_studies(EXACT | {"E": stats.cauchy()}).overall.iloc[0]
    assert np.isfinite(heavy["mean"])
    assert np.isfinite(heavy["Q"])


def build_exact_rest(name, studies=MEANS):
    others = [other for other in studies if other != name]
    precisions = np.array([SDS[other] for other in others]) ** -2.0
    mean = np.average([MEANS[other] for other in others], weights=precisions)
    return stats.norm(mean, precisions.sum() ** -0.5)


def test_supplied_pooled_fits_are_paired_by_name():
    result = pc.compare_studies(
        EXACT, rest={name: build_exact_rest(name) for name in reversed(MEANS)}
    )
    expected = [pc.compatibility(EXACT[name], build_exact_rest(name)).value for name in MEANS]
    np.testing.assert_allclose(result.by_study["compat_rest"], expected)
    assert result.overall["rest_mean"].item() == pytest.approx(np.mean(expected))


def test_gain_is_from_each_rest_to_the_pooled_fit():
    rest, pooled = {name: build_exact_rest(name) for name in MEANS}, build_exact_rest(None)
    result = pc.compare_studies(EXACT, rest=rest, pooled=pooled)
    expected = [pc.information_gain(rest[name], pooled).value for name in MEANS]
    np.testing.assert_allclose(result.by_study["gain"], expected)
    assert result.rest == rest
    with pytest.raises(pc.InputError, match="pooled= needs rest="):
        pc.compare_studies(EXACT, pooled=pooled)


def test_joint_row_has_the_joint_measures(tmp_path):
    def build_fit(mean, variance):
        return stats.multivariate_normal([mean, 0], variance * np.array([[1, 0.8], [0.8, 1]]))

    fits = {index: build_fit(mean, 1) for index, mean in enumerate([0, 0.5, 2.5])}
    rest = {index: build_fit((3 - fit.mean[0]) / 2, 1 / 2) for index, fit in fits.items()}
    pooled = build_fit(1, 1 / 3)
    result = pc.compare_studies(fits, rest=rest, pooled=pooled, joint=True)
    expected = pc.compatibility(fits[0], fits[2], joint=True).value
    assert result.matrix("joint").loc[0, 2] == pytest.approx(expected)
    row = result.by_study.loc[("joint", 2)]
    assert row["conflict_p"] == pytest.approx(stats.chi2.sf(2.25**2 / 1.5 / 0.36, 2))
    assert row["gain"] == pytest.approx(pc.information_gain(rest[2], pooled, joint=True).value)
    assert "joint" in pc.report(result, tmp_path / "studies.html").read_text(encoding="utf-8")


def test_integer_keys_keep_their_type(tmp_path):
    result = pc.compare_studies({2019: stats.norm(), 2020: stats.norm(0.2), 0: stats.norm(8)})
    assert result.by_study.xs(2019, level="study")["mean"].item() == 0
    assert result.pairwise["compat"].sel(study=2020, other=2020).item() == 100
    assert result.overall["outlier"].item() == 0
    page = pc.report(result, tmp_path / "studies.html").read_text(encoding="utf-8")
    assert "stands apart on x is 0." in page


def test_conflict_p_refers_to_the_same_rest_as_compat_rest():
    rests = {name: stats.norm(index, 2) for index, name in enumerate(MEANS)}
    expected = [
        2 * stats.norm.sf(abs(MEANS[name] - index) / np.hypot(SDS[name], 2))
        for index, name in enumerate(MEANS)
    ]
    result = pc.compare_studies(EXACT, rest=rests)
    np.testing.assert_allclose(result.by_study["conflict_p"], expected, atol=1e-6)


def test_refits_are_right_and_the_same_on_an_executor(seed_offset):
    fits = {name: EXACT[name] for name in "ABD"}

    def build_model(names):
        with pm.Model() as pooled:
            sds, estimates = ([table[name] for name in names] for table in (SDS, MEANS))
            pm.Normal("y", pm.Flat("mu"), sds, observed=estimates)
        return pooled

    def refit(executor):
        options = {"random_seed": seed_offset, "progressbar": False, "executor": executor}
        return pc.compare_studies(fits, model=build_model, **options).by_study

    serial = refit(None)
    expected = [pc.compatibility(EXACT[name], build_exact_rest(name, fits)).value for name in fits]
    assert (abs(serial["compat_rest"] - expected) < 4 * serial["mcse_compat_rest"]).all()
    gains = [
        pc.information_gain(build_exact_rest(name, fits), build_exact_rest(None, fits)).value
        for name in fits
    ]
    assert (abs(serial["gain"] - gains) < 4 * serial["mcse_gain"]).all()
    with ThreadPoolExecutor(2) as executor:
        pd.testing.assert_frame_equal(refit(executor), serial, check_exact=True)


def test_display_names_the_settings_and_keeps_names_as_text():
    fits = {f"<b>{name}": {"x": draws} for name, draws in simulate_studies(0).items()}
    fits["<b>A"]["extra"] = fits["<b>A"]["x"]
    result = pc.compare_studies(fits)
    for text_fragment in ("4 studies, K = 10", "<b>D", "extra", "rest= or model="):
        assert text_fragment in repr(result)
    assert "<b>" not in result._repr_html_()


def test_display_distinguishes_close_means_and_prints_no_p_value_of_zero():
    text = repr(pc.compare_studies({"A": stats.norm(2010.2, 0.1), "B": stats.norm(2011.4, 0.1)}))
    for text_fragment in ("2010.2", "2011.4", "<0.001"):
        assert text_fragment in text


@pytest.mark.parametrize(
    ("fits", "options", "message"),
    [
        (list(EXACT.values()), {}, "dict of fits"),
        ({"A": EXACT["A"]}, {}, "from 2 to 500"),
        (dict.fromkeys(range(501), EXACT["A"]), {}, "from 2 to 500"),
        ({1: EXACT["A"], "1": EXACT["B"]}, {}, "not unique"),
        (EXACT | {"E": None}, {}, "E is None"),
        (EXACT, {"rest": {"A": EXACT["A"]}}, "rest must"),
        (EXACT, {"weights": [1, 2, 3, 4]}, "weights must"),
        (EXACT, {"weights": WEIGHTS | {"A": -1}}, "weights must"),
        (EXACT, {"weights": WEIGHTS | {"A": "large"}}, "weights must"),
        (EXACT, {"model": pm.Model()}, "must be a function"),
        (EXACT, {"rest": EXACT, "model": print}, "not both"),
        (EXACT, {"model": len}, "must return a PyMC model"),
    ],
)
def test_bad_input_is_named(fits, options, message):
    with pytest.raises(pc.InputError, match=message):
        pc.compare_studies(fits, **options)


@pytest.mark.parametrize(
    ("means", "verdict", "outlier"),
    [
        ((0, 0, 0, 6), "outlier", "D"),
        ((0, 0, 6, 6), "heterogeneous", ""),
        ((0, 0, 0, 1), "no conflict", ""),
        # One study accounts for most of Q, but the others still have an I² of 99%.
        ((0, 10, -10, 20, 5, 60, -5, 15), "heterogeneous", ""),
    ],
)
def test_an_outlier_is_named_only_if_the_others_agree(means, verdict, outlier):
    result = pc.compare_studies(dict(zip("ABCDEFGH", map(stats.norm, means), strict=False)))
    assert result.overall[["verdict", "outlier"]].iloc[0].tolist() == [verdict, outlier]
    assert verdict in repr(result)


def test_errors_of_the_tests_are_calibrated(seed_offset):
    rng = np.random.default_rng(seed_offset)
    means, sds = np.array([0, 1, 3.2]), np.array([1, 0.5, 1])
    fits = {index: rng.normal(means[index], sds[index], (4, 500, 100)) for index in range(3)}
    result = pc.compare_studies(fits)
    q = sds**-2 @ (means - np.average(means, weights=sds**-2)) ** 2
    last_p = 2 * stats.norm.sf((3.2 - 0.8) / np.sqrt(1 + 1 / 5))
    table = result.overall.join(result.by_study.iloc[2::3].filter(like="conflict_p").droplevel(1))
    expected = {"Q": q, "Q_p": stats.chi2.sf(q, 2), "I2": 100 * (1 - 2 / q)}
    for column, value in (expected | {"conflict_p": last_p, "outlier_p": 3 * last_p}).items():
        errors = (table[column] - value).abs() / table[f"mcse_{column}"]
        assert (errors < 2).mean() > 0.85, column
        assert errors.median() > 0.35, column


def build_fit(mean, observations):
    draws = np.random.default_rng(len(observations)).normal(mean, 1, (4, 500))
    return from_dict({"posterior": {"mu": draws}, "observed_data": {"y": np.array(observations)}})


def test_fits_to_the_same_data_are_not_tested_for_conflict(tmp_path):
    observations = [0.31, 1.72, -0.45, 2.18, 0.93]
    fits = {
        "A": build_fit(0, observations),
        "B": build_fit(1, [0.5, 0.25]),
        "C": build_fit(9, observations[::-1]),
    }
    result, independent = (pc.compare_studies(fits, same_data=x) for x in ("auto", False))
    assert independent.overall["verdict"].item() == "outlier"
    assert result.overall[["verdict", "outlier"]].iloc[0].tolist() == ["not tested", ""]
    assert result.overall[["Q", "I2", "Q_p", "outlier_p"]].isna().all(axis=None)
    assert result.by_study["conflict_p"].isna().all()
    assert ["same data" in text for text in result.by_study["diagnosis"]] == [True, False, True]
    pd.testing.assert_frame_equal(result.matrix(), independent.matrix())
    page = pc.report(result, tmp_path / "studies.html").read_text(encoding="utf-8")
    assert "A, C are fits to the same data" in page


def test_equal_counts_in_two_of_many_studies_are_a_coincidence():
    fits = {name: build_fit(0, [count]) for name, count in zip("ABC", [12, 12, 15], strict=True)}
    result = pc.compare_studies(fits)
    assert (result.overall["verdict"].item(), result.settings["notes"]) == ("no conflict", [])
    del fits["C"]
    assert "pass same_data=True" in repr(pc.compare_studies(fits))
    assert pc.compare_studies(fits, same_data=True).overall["verdict"].item() == "not tested"
