import numpy as np
import pytest
from scipy import stats

import pymc_compat as pc


def compute_directed_compatibility(n_cells, scale):
    """Return M of N(0, scale) given N(0, 1) in closed form."""
    ends = stats.halfnorm.ppf(np.linspace(0, 1, n_cells + 1))
    return 100 * stats.entropy(np.diff(stats.halfnorm.cdf(ends, scale=scale))) / np.log(n_cells)


@pytest.mark.parametrize("directed", [True, False])
def test_curve_matches_the_closed_form(directed):
    plot = pc.plot_cells(stats.norm(), stats.norm(0, 3), n_cells=5, directed=directed)
    cell_counts, values = plot.get_viz("curve").get_data()
    assert list(cell_counts) == [2, 3, 4, 5]
    scales = [3] if directed else [3, 1 / 3]
    expected = [
        np.mean([compute_directed_compatibility(count, scale) for scale in scales])
        for count in cell_counts
    ]
    np.testing.assert_allclose(values, expected, atol=1e-6)


def test_band_spans_two_mcse_on_each_side():
    first, second = np.random.default_rng(0).normal([[0], [1.5]], size=(2, 2000))
    band = pc.plot_cells(first, second, n_cells=[10, 4]).get_viz("band").get_paths()[0].vertices
    compat = pc.compatibility(first, second)
    ends = np.unique(band[band[:, 0] == 10, 1])
    np.testing.assert_allclose(ends, compat.value + np.array([-2, 2]) * compat.mcse)


def test_constant_parameter_does_not_affect_other_panels():
    fit = {"fixed": np.ones(500), "free": np.random.default_rng(0).normal(size=500)}
    plot = pc.plot_cells(fit, fit)
    assert "constant" in plot.get_viz("undefined", panel="fixed").get_text()
    assert plot.get_viz("curve", panel="free").get_ydata().min() > 99


@pytest.mark.parametrize("n_cells", [1, [], [2, 2.5], 10**9])
def test_invalid_n_cells_is_rejected(n_cells):
    with pytest.raises(pc.InputError, match="n_cells"):
        pc.plot_cells(stats.norm(), stats.norm(), n_cells=n_cells)


def test_single_fit_is_rejected():
    with pytest.raises(pc.InputError, match="other="):
        pc.plot_cells(stats.norm())
