import numpy as np
import pytest
from arviz_plots import PlotCollection
from scipy import stats

import pymc_compat as pc

NORMAL = stats.multivariate_normal([0, 1], [[1, 0.99], [0.99, 1]])
DRAWS = NORMAL.rvs((4, 1000), np.random.default_rng(0))


@pytest.mark.parametrize("form", ["exact", "draws", "kernel"])
def test_contour_bounds_the_hpd_region(form, seed_offset):
    draws = NORMAL.rvs((4, 1000), np.random.default_rng(seed_offset))
    with_kernel = pc.Fit(draws, log_kernel=lambda dataset: NORMAL.logpdf(dataset["x"]))
    reference = {"exact": NORMAL, "draws": draws, "kernel": with_kernel}[form]
    plot = pc.plot_joint(reference, draws + 1, n_cells=2)
    line = plot.get_viz("contour", panel="x[1] vs x[0]").get_xydata()
    offsets = line[~np.isnan(line[:, 0])] - NORMAL.mean
    enclosed_probabilities = stats.chi2(2).cdf(
        np.sum(offsets @ np.linalg.inv(NORMAL.cov) * offsets, axis=1)
    )
    assert len(enclosed_probabilities) > 50
    np.testing.assert_allclose(enclosed_probabilities, 0.5, atol=0.05)


@pytest.mark.parametrize("backend", ["matplotlib", "bokeh", "plotly"])
def test_each_pair_has_a_panel(backend):
    a, b = np.random.default_rng(0).normal(size=(2, 3, 500))
    fits = {"old": dict(zip("uvw", a, strict=True)), "new": dict(zip("uvw", b, strict=True))}
    plot = pc.plot_joint(fits, backend=backend)
    assert isinstance(plot, PlotCollection)
    assert list(plot.viz["scatter"].data_vars) == ["v vs u", "w vs u", "w vs v"]
    assert plot.get_viz("scatter", "v vs u").sizes == {"model": 2}


def test_draws_with_zero_weight_are_not_plotted():
    weighted = pc.Fit(DRAWS, log_weights=np.where(DRAWS[..., 0] > 0, 0, -np.inf))
    scatter = pc.plot_joint(NORMAL, weighted).get_viz(
        "scatter", panel="x[1] vs x[0]", model="other"
    )
    assert (scatter.get_offsets()[:, 0] > 0).all()


def test_single_parameter_is_rejected():
    with pytest.raises(pc.InputError, match="plot_partition"):
        pc.plot_joint(DRAWS[..., 0])


@pytest.mark.parametrize("is_weighted", [False, True])
def test_smoothed_contours_of_many_pairs_bound_the_hpd_region(is_weighted, seed_offset):
    rng = np.random.default_rng(seed_offset)
    proposal = stats.multivariate_normal(NORMAL.mean, NORMAL.cov * (2 if is_weighted else 1))
    pair = proposal.rvs((4, 2500), rng)
    draws = np.concatenate([pair, rng.normal(size=(4, 2500, 3))], axis=-1)
    fit = pc.Fit(draws, log_weights=NORMAL.logpdf(pair) - proposal.logpdf(pair))
    line = pc.plot_joint(fit, n_cells=2).get_viz("contour", panel="x[1] vs x[0]").get_xydata()
    offsets = line[~np.isnan(line[:, 0])] - NORMAL.mean
    enclosed = stats.chi2(2).cdf(np.sum(offsets @ np.linalg.inv(NORMAL.cov) * offsets, axis=1))
    assert enclosed.mean() == pytest.approx(0.5, abs=0.03)
    assert enclosed.std() < 0.05
