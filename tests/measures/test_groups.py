"""`compare_groups` against conjugate posteriors and closed-form node-splitting tests."""

import html
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from arviz_base import from_dict
from scipy import special, stats

import pymc_compat as pc
from benchmarks import mixed_models
from pymc_compat.backend.weighted_model.model import get_weighted_model
from pymc_compat.inference.posterior import Posterior
from pymc_compat.measures.groups.draw_validation import matches_model_density

PRIOR_SD = 50.0
SIZES = {"one": 1, "small": 4, "medium": 10, "large": 40, "other": 25, "shifted": 12}
LABELS = np.repeat(list(SIZES), list(SIZES.values()))


def compare(model, by, **options):
    return pc.compare_groups(model, by, **{"random_seed": 1, "progressbar": False, **options})


def assert_within_mcse(row, expected, tolerance=1e-6):
    for name, value in expected.items():
        assert abs(row[name] - value) <= 4 * row[f"mcse_{name}"] + tolerance, (row.name, name)


def compute_exact_row(alone, rest, full):
    """Return the summary's estimates for three SciPy distributions."""
    row = pc.summary(rest, alone, pooled=full).iloc[0]
    return {
        **row[["compat", "conflict_p", "gain"]],
        "shift": (full.mean() - rest.mean()) / rest.std(),
        "sd_ratio": full.std() / rest.std(),
    }


def compute_normal_posterior(values, variances=1.0):
    precisions = np.broadcast_to(1 / variances, values.shape)
    total = precisions.sum() + PRIOR_SD**-2
    return stats.norm(precisions @ values / total, total**-0.5)


def build_mean_model(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, PRIOR_SD), 1, observed=y)
    return model


@pytest.fixture(scope="module")
def y(seed_offset):
    return np.random.default_rng(seed_offset + 1).normal(2.0 * (LABELS == "shifted"))


@pytest.fixture(scope="module")
def mean_model(y):
    return build_mean_model(y)


@pytest.fixture(scope="module")
def groups(mean_model):
    return compare(mean_model, {"y": LABELS})


def test_normal_mean_matches_the_conjugate_answer(groups, y):
    for label in SIZES:
        posteriors = map(compute_normal_posterior, (y[label == LABELS], y[label != LABELS], y))
        expected = compute_exact_row(*posteriors)
        assert_within_mcse(groups.summary().loc[("mu", label)], expected)
        assert groups.by_group.loc[label, "conflict_p"] == pytest.approx(
            expected["conflict_p"], abs=0.02
        )


def test_by_group_has_the_labels_and_holm_adjustment(groups):
    table = groups.by_group
    assert table["row_count"].to_dict() == SIZES
    assert table.loc["shifted", "verdict"] == "conflict"
    smallest = table.loc[table["conflict_p"].idxmin()]
    assert smallest["conflict_p_adjusted"] == len(SIZES) * smallest["conflict_p"]
    assert "shifted" in repr(groups).splitlines()[0]


def test_only_influential_groups_are_refitted(groups):
    is_reweighted = groups.by_group["method"] == "reweighting"
    assert is_reweighted["one"]
    assert not is_reweighted["shifted"]


@pytest.mark.parametrize("label", ["small", "shifted"])
def test_get_posterior_omits_the_group(groups, y, label):
    draws = pickle.loads(pickle.dumps(groups)).get_posterior(without=label)["posterior"]["mu"]
    assert draws.shape == (4, 1000)
    exact = compute_normal_posterior(y[label != LABELS])
    assert stats.kstest(draws.to_numpy().ravel(), exact.cdf).statistic < 0.03


def test_get_posterior_rejects_an_unknown_label(groups):
    with pytest.raises(pc.InputError, match="without must be one of 'one'"):
        groups.get_posterior(without="absent")


def test_result_does_not_depend_on_the_executor(groups, mean_model):
    with ThreadPoolExecutor(2) as executor:
        repeated = compare(mean_model, {"y": LABELS}, executor=executor)
    pd.testing.assert_frame_equal(repeated.summary(), groups.summary())


def test_idata_is_reweighted(mean_model, y, seed_offset):
    draws = compute_normal_posterior(y).rvs((4, 1000), seed_offset + 2)
    result = compare(mean_model, {"y": LABELS}, idata=from_dict({"posterior": {"mu": draws}}))
    assert np.isin(result.get_posterior(without="one")["posterior"]["mu"], draws).all()
    for label in SIZES:
        posteriors = map(compute_normal_posterior, (y[label == LABELS], y[label != LABELS], y))
        assert_within_mcse(result.summary().loc[("mu", label)], compute_exact_row(*posteriors))


def test_idata_that_fails_its_checks_is_replaced(mean_model, groups):
    stuck = np.random.default_rng(0).normal(np.arange(4)[:, None], 0.1, (4, 200))
    result = compare(mean_model, {"y": LABELS}, idata=from_dict({"posterior": {"mu": stuck}}))
    assert "idata was not used" in repr(result)
    pd.testing.assert_frame_equal(result.summary(), groups.summary())


def test_idata_of_other_data_is_rejected(mean_model, y):
    idata = from_dict({"posterior": {"mu": np.zeros((2, 50))}, "observed_data": {"y": y + 1}})
    with pytest.raises(pc.ModelError, match="not those in its observed_data"):
        compare(mean_model, {"y": LABELS}, idata=idata)


@pytest.mark.parametrize(("shift", "scale"), [(0.35, 1), (0, 0.75), (0, 1.3)])
def test_idata_of_another_posterior_is_replaced(mean_model, groups, y, shift, scale, seed_offset):
    exact = compute_normal_posterior(y)
    scores = np.random.default_rng(seed_offset + 7).normal(shift, scale, (4, 1000))
    idata = from_dict({"posterior": {"mu": exact.mean() + exact.std() * scores}})
    result = compare(mean_model, LABELS, idata=idata)
    assert "do not match the model's posterior" in repr(result)
    pd.testing.assert_frame_equal(result.summary(), groups.summary())


def test_exact_draws_in_many_dimensions_match_the_model(seed_offset):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("effects", shape=1000), 1, observed=np.zeros(1000))
    weighted = get_weighted_model(model, {"labeled": ["y"]})
    points = np.random.default_rng(seed_offset + 8).normal(0, 0.5**0.5, (1000, 1000))
    assert matches_model_density(Posterior.from_points(weighted, weighted.pooled_inputs, points))


@pytest.mark.parametrize("outlier_shift", [0, 1.5])
def test_conflict_with_a_normal_prior_is_not_attributed_to_small_groups(outlier_shift):
    sizes = np.array([1, 5, 15, 40, 60])
    with pm.Model() as model:
        y = 2 + outlier_shift * (sizes == 15)
        pm.Normal("y", pm.Normal("mu", 0, 0.3), sizes**-0.5, observed=y)
    table = compare(model, sizes, draws=500).by_group
    assert table.index[table["verdict"] != "no conflict"].tolist() == [15] * bool(outlier_shift)


def test_conflict_with_a_beta_prior_is_not_attributed_to_small_groups():
    trials = np.array([5, 20, 100, 300, 500])
    with pm.Model() as model:
        pm.Binomial("y", trials, pm.Beta("rate", 20, 80), observed=trials * 3 // 5)
    assert compare(model, trials, draws=500).by_group["conflict_p"].min() > 0.1


def test_outlier_does_not_mask_a_second_one():
    y = np.array([0.1, -0.1, 0.2, 0, -0.2, 0.1, 0, -0.1, 1.2, 8])
    with pm.Model() as model:
        effects = pm.Normal("effects", pm.Normal("mu", 0, 10), pm.HalfNormal("tau", 3), shape=10)
        pm.Normal("y", effects, 0.05, observed=y)
    table = compare(model, range(10)).by_group
    assert table.index[table["verdict"] != "no conflict"].tolist() == [8, 9]
    assert table.loc[8, "conflict_p"] > 0.5
    assert "without 9" in table.loc[8, "diagnosis"]


@pytest.mark.parametrize(
    ("labels", "text"),
    [
        (pd.date_range("2020", periods=6, freq="MS"), "2020-06-01"),
        (pd.Index([(index, "a") for index in range(6)], tupleize_cols=False), "(5, 'a')"),
    ],
)
def test_labels_are_displayed_and_selected_as_text(mean_model, labels, text, tmp_path):
    result = compare(mean_model, labels.repeat(list(SIZES.values())), draws=250)
    assert f"In conflict: {text}" in repr(result)
    assert result.get_posterior(without=text).equals(result.get_posterior(without=labels[5]))
    page = html.unescape(pc.report(result, tmp_path / "groups.html").read_text(encoding="utf-8"))
    assert f"Group {text} differs from the rest most on mu." in page


def test_binomial_rate_matches_the_conjugate_answer():
    events, trials = np.array([0, 9, 14, 30, 3, 25]), np.array([8, 60, 100, 190, 20, 70])
    with pm.Model() as model:
        pm.Binomial("y", trials, pm.Beta("rate", 2, 2), observed=events)
    result = compare(model, {"y": range(2001, 2007)})
    for label, is_member in enumerate(np.eye(6, dtype=bool), start=2001):
        posteriors = (
            stats.beta(2 + events[rows].sum(), 2 + (trials - events)[rows].sum())
            for rows in (is_member, ~is_member, slice(None))
        )
        assert_within_mcse(result.summary().loc[("rate", label)], compute_exact_row(*posteriors))


def test_joint_test_is_the_chow_test_of_the_informed_directions(seed_offset):
    rng = np.random.default_rng(seed_offset + 3)
    labels = np.repeat(np.arange(6), [1, 8, 8, 20, 20, 20])
    x = np.column_stack([np.ones(len(labels)), rng.normal(3, 1, len(labels)) * (labels != 1)])
    y = rng.normal(x @ [1, 0.5] + (labels == 3) * (x[:, 1] - 3) * 0.6)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("beta", 0, 1000, shape=2), 1, observed=y)
    result = compare(model, {"y": labels})

    def compute_residual_sum(rows):
        return np.square(y[rows] - x[rows] @ np.linalg.lstsq(x[rows], y[rows])[0]).sum()

    for label, rank in enumerate([1, 1, 2, 2, 2, 2]):
        separate = compute_residual_sum(labels == label) + compute_residual_sum(labels != label)
        expected = stats.chi2.sf(compute_residual_sum(labels >= 0) - separate, rank)
        assert_within_mcse(result.by_group.loc[label], {"conflict_p": expected}, 1e-3)
    uninformed = result.summary().loc[("beta[1]", 1)]
    assert np.isnan(uninformed["conflict_p"])
    assert np.isfinite(uninformed["gain"])
    assert "do not inform" in uninformed["diagnosis"]


@pytest.mark.parametrize("is_centered", [True, False])
def test_own_effect_is_judged_against_its_prediction(is_centered):
    y = np.array([28, 8, -3, 7, -1, 1, 18, 75.0])
    errors, tau = np.array([15, 10, 16, 11, 9, 11, 10, 14.0]), 8.0
    with pm.Model(coords={"school": [*"ABCDEFGH"]}) as model:
        mu = pm.Normal("mu", 0, PRIOR_SD)
        if is_centered:
            theta = pm.Normal("theta", mu, tau, dims="school")
        else:
            theta = pm.Deterministic(
                "theta", mu + tau * pm.Normal("z", dims="school"), dims="school"
            )
        pm.Normal("y", theta, errors, observed=y, dims="school")
    result = compare(model, {"y": [*"ABCDEFGH"]}, var_names=["mu", "theta"])
    variances, summary = errors**2 + tau**2, result.summary()
    assert len(summary) == 16
    full = compute_normal_posterior(y, variances)
    for index, label in enumerate("ABCDEFGH"):
        rest = compute_normal_posterior(np.delete(y, index), np.delete(variances, index))
        alone = compute_normal_posterior(y[[index]], variances[index])
        assert_within_mcse(summary.loc[("mu", label)], compute_exact_row(alone, rest, full))
        predicted = stats.norm(rest.mean(), np.hypot(rest.std(), tau))
        precision = 1 / predicted.var() + errors[index] ** -2
        mean = (predicted.mean() / predicted.var() + y[index] / errors[index] ** 2) / precision
        expected = compute_exact_row(
            stats.norm(y[index], errors[index]), predicted, stats.norm(mean, precision**-0.5)
        )
        assert_within_mcse(summary.loc[(f"theta[{label}]", label)], expected)
        assert_within_mcse(result.by_group.loc[label], {"conflict_p": expected["conflict_p"]})
    assert result.by_group.index[result.by_group["verdict"] == "conflict"].tolist() == ["H"]
    draws = result.get_posterior(without="B")["posterior"]
    assert (draws["theta"].sel(school="B") - draws["mu"]).std() == pytest.approx(tau, rel=0.05)


def test_two_effects_per_group_are_tested_jointly(seed_offset):
    rng = np.random.default_rng(seed_offset + 4)
    labels = np.repeat(np.arange(5), 4)
    x = np.column_stack([np.ones(20), rng.normal(size=20)])
    y = rng.normal(np.vecdot(x, rng.normal(size=(5, 2))[labels]))
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, 1, shape=(5, 2))
        pm.Normal("y", effects[labels, 0] + effects[labels, 1] * x[:, 1], 1, observed=y)
    result = compare(model, {"y": labels}, draws=250)
    for label in range(5):
        design = x[labels == label]
        estimate = np.linalg.lstsq(design, y[labels == label])[0]
        covariance = np.eye(2) + np.linalg.inv(design.T @ design)
        expected = stats.chi2.sf(estimate @ np.linalg.solve(covariance, estimate), 2)
        assert result.by_group.loc[label, "conflict_p"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", ["known SDs, two effects", "centered", "Bambi, random intercept"])
def test_hierarchical_model_matches_quadrature(name, seed_offset):
    errors = mixed_models.measure_errors(mixed_models.CASES[name], seed_offset + 5)
    assert (errors["error"].abs() < 4).all(), errors[errors["error"].abs() >= 4]


def test_binomial_effects_match_quadrature():
    events, trials = np.array([0, 3, 9, 2, 14]), np.array([6, 20, 30, 25, 22])
    with pm.Model() as model:
        log_odds = pm.Normal("log_odds", pm.Normal("mu", 0, 2), 0.8, shape=5)
        pm.Binomial("y", trials, logit_p=log_odds, observed=events)
    result, grid = compare(model, {"y": range(5)}), np.linspace(-8, 6, 281)
    # The axes are the group, mu and the log odds.
    joint = stats.binom.pmf(events[:, None, None], trials[:, None, None], special.expit(grid))
    joint = joint * stats.norm.pdf(grid, grid[:, None], 0.8)
    likelihoods = joint.sum(axis=2)
    rest = stats.norm.pdf(grid, 0, 2) * likelihoods[:4].prod(axis=0)
    density = (rest / likelihoods[0]) @ joint[0]
    cdf = (density.cumsum() - density / 2) / density.sum()
    draws = result.get_posterior(without=4)["posterior"]["log_odds"].to_numpy()[..., 0].ravel()
    assert stats.kstest(draws, lambda x: np.interp(x, grid, cdf)).statistic < 0.04
    before, after = (
        stats.rv_discrete(values=(np.arange(len(grid)), x / x.sum()))
        for x in (rest, rest * likelihoods[4])
    )
    expected = {"shift": (after.mean() - before.mean()) / before.std()}
    assert_within_mcse(result.summary().loc[("mu", 4)], expected)


def test_hierarchical_model_keeps_both_modes():
    y = np.array([4.2, 3.8, 4.4, 3.9, 8.0])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root", 0, 3) ** 2 + pm.Normal("z", shape=5), 0.5, observed=y)
    draws = compare(model, {"y": range(5)}, draws=250).get_posterior(without=4)["posterior"]
    assert float((draws["root"] > 0).mean()) == pytest.approx(0.5, abs=0.1)


def test_small_gains_of_many_groups_have_certain_signs(seed_offset):
    y = stats.norm.ppf((np.arange(40) + 0.5) / 40)
    draws = compute_normal_posterior(y).rvs((4, 1000), seed_offset + 6)
    idata = from_dict({"posterior": {"mu": draws}})
    summary = compare(build_mean_model(y), {"y": range(40)}, idata=idata).summary()
    # The sign changes where a row lies about one SD from the mean.
    assert not summary["diagnosis"][np.abs(np.abs(y) - 1) > 0.1].str.contains("sign").any()
    for index in (0, 10, 20):
        posteriors = map(compute_normal_posterior, (y[[index]], np.delete(y, index), y))
        assert_within_mcse(summary.loc[("mu", index)], compute_exact_row(*posteriors))


@pytest.mark.parametrize("outliers", [{1: 40.0}, {1: 9.0, 4: 6.0}])
def test_outliers_do_not_flag_the_groups_whose_rest_they_are_in(outliers):
    y, errors = np.array([0.1, 0, -0.2, 0.3, 0, -0.1]), np.array([0.2, 0.5, 0.3, 0.3, 0.4, 0.3])
    y[list(outliers)] = list(outliers.values())
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, PRIOR_SD), errors, observed=y)
    table = compare(model, {"y": range(6)}, draws=250).by_group
    assert table.index[table["verdict"] != "no conflict"].tolist() == list(outliers)
    assert table.loc[0, "conflict_p_adjusted"] < 0.05
    assert "without 1" in table.loc[0, "diagnosis"]


def test_joint_test_does_not_depend_on_the_prior_of_a_scale():
    labels = np.repeat(np.arange(8), 4)
    y = np.tile(stats.norm.ppf([0.12, 0.37, 0.63, 0.88]), 8) + 1.8 * (labels == 0)
    log_p_values = []
    for prior_scale in (2, 100):
        with pm.Model() as model:
            mu, sigma = pm.Normal("mu", 0, PRIOR_SD), pm.HalfNormal("sigma", prior_scale)
            pm.Normal("y", mu, sigma, observed=y)
        log_p_values.append(np.log(compare(model, {"y": labels}).by_group.loc[0, "conflict_p"]))
    assert np.ptp(log_p_values) < 0.3


def test_group_without_events_is_not_flagged():
    trials = np.array([3, 40, 50, 45, 60, 55])
    with pm.Model() as model:
        log_odds = pm.Normal("mu", 0, 2) + 0.3 * pm.Normal("z", shape=6)
        pm.Binomial("y", trials, logit_p=log_odds, observed=[0, 5, 7, 4, 8, 6])
    result = compare(model, {"y": range(6)}, draws=250)
    assert result.by_group["conflict_p"].min() > 0.3


def test_improper_posterior_of_one_group_spoils_no_other():
    x, labels = np.array([1, 0, 1, 2, 0, 1, 2.0]), [*"abbbccc"]
    with pm.Model() as model:
        mean = pm.Flat("intercept") + pm.Flat("slope") * x
        pm.Normal("y", mean, 1, observed=[1, 0.5, 1, 2, -0.2, 1.4, 2.1])
    result = compare(model, {"y": labels}, draws=250)
    assert np.isnan(result.by_group.loc["a", "conflict_p"])
    assert "improper" in result.by_group.loc["a", "diagnosis"]
    assert result.by_group.loc[["b", "c"], "conflict_p"].notna().all()
    assert result.summary()["shift"].notna().all()


def test_group_that_bounds_the_support_is_refitted():
    y = np.r_[np.linspace(0.1, 1, 20), 1.04]
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Pareto("upper", 1, 0.05, initval=2), observed=y)
    result = compare(model, {"y": [*"ab" * 10, "c"]}, draws=250)
    rest, full = stats.pareto(21, scale=1), stats.pareto(22, scale=1.04)
    expected = {"shift": (full.mean() - rest.mean()) / rest.std()}
    assert_within_mcse(result.summary().loc[("upper", "c")], expected)


def test_unlabeled_variable_belongs_to_the_rest():
    first, second, third = np.array([0.5, 1.0]), np.array([2.0, 1.2, 0.7]), np.array([-1.0, 0.1])
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, PRIOR_SD)
        for name, values in {"first": first, "second": second, "third": third}.items():
            pm.Normal(name, mu, 1, observed=values)
    result = compare(model, {"first": "a", "second": "b"})
    samples = first, np.r_[second, third], np.r_[first, second, third]
    expected = compute_exact_row(*map(compute_normal_posterior, samples))
    assert_within_mcse(result.summary().loc[("mu", "a")], expected)


def test_column_of_a_bambi_model(y):
    import bambi as bmb

    data = pd.DataFrame({"y": y, "x": np.linspace(4, 6, len(y)), "site": pd.Categorical(LABELS)})
    data.loc[20, "x"] = np.nan
    result = compare(bmb.Model("y ~ x + (1|site)", data, dropna=True), "site", draws=250)
    assert result.by_group["row_count"].to_dict() == SIZES | {"large": 39}
    assert result.summary().loc["1|site[shifted]"].index.tolist() == ["shifted"]
    assert not result.summary().index.unique("parameter").str.contains("offset").any()
    assert result.summary().loc["Intercept", "shift"].notna().all()


def test_column_of_a_packaged_model():
    data = pd.DataFrame({"year": [*range(2001, 2006)], "y": [0.1, 0.3, 0.2, 0.2, 3], "se": 0.3})
    model = pc.models.meta_analysis(data, estimate="y", se="se", pooling="common")
    result = compare(model, "year", draws=250)
    assert result.by_group["conflict_p"].idxmin() == 2005


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ({"y": ["a", None, "b", np.nan]}, "missing labels, at the row indices 1, 3"),
        ({"y": ["a", "b"]}, "has length 2, but the log density of 'y' has 4 rows"),
        ({"y": ["a"] * 4}, "single group, 'a'"),
        ({"y": np.zeros((4, 2))}, r"has shape \(4, 2\)"),
        ({"x": [1, 1, 2, 2]}, "not an observed variable"),
        ("site", "a PyMC model has no data frame"),
        ({}, "for at least one of y"),
        ([1, 1, 2], "has length 3"),
    ],
)
def test_invalid_labels_are_rejected(by, message):
    with pytest.raises(pc.InputError, match=message):
        compare(build_mean_model(np.arange(4.0)), by)


def test_plot_has_a_third_panel_when_groups_are_omitted(groups):
    assert pc.plot_groups(groups).viz["figure"].item().axes[0].get_yticklabels()[0].get_text() == (
        "shifted"
    )
    assert len(pc.plot_groups(groups, max_groups=3).viz["figure"].item().axes) == 3


@pytest.mark.parametrize("backend", ["bokeh", "plotly"])
def test_plot_on_other_backends(groups, backend):
    assert "point" in pc.plot_groups(groups, max_groups=3, backend=backend).viz.children


def test_report_names_the_conflicting_group(groups, tmp_path):
    page = pc.report(groups, tmp_path / "groups.html").read_text(encoding="utf-8")
    assert "In conflict with the rest, of the 6 groups judged: shifted" in page
    assert "Group shifted differs from the rest most on mu." in page
