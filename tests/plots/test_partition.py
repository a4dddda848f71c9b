import numpy as np
import pytest
from scipy import stats

import pymc_compat as pc


def compute_area(shape):
    x, y = shape.get_paths()[0].vertices.T
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def get_bar_heights(plot, count, model="other"):
    outline = plot.get_viz("mass", panel="x cells", model=model).get_paths()[0].vertices
    return np.array(
        [outline[np.round(outline[:, 0]) == cell + 1, 1].max() for cell in range(count)]
    )


def test_cells_and_bars_of_two_normals_match_the_closed_form():
    probs = [0.2, 0.5, 0.3]
    plot = pc.plot_partition(stats.norm(), stats.norm(1, 0.5), probs=probs)
    cells = plot.get_viz("cell", panel="x")
    np.testing.assert_allclose(list(map(compute_area, cells)), probs, atol=2e-3)
    ends = stats.norm.ppf([0.6, 0.85])
    upper_ends = [cell.get_paths()[0].vertices[:, 0].max() for cell in cells[:2]]
    np.testing.assert_allclose(upper_ends, ends, atol=1e-7)
    inside = stats.norm.cdf(ends, 1, 0.5) - stats.norm.cdf(-ends, 1, 0.5)
    np.testing.assert_allclose(get_bar_heights(plot, 3), np.diff([0, *inside, 1]), atol=1e-7)
    reference_steps = plot.get_viz("ref_line", panel="x cells").get_ydata()
    np.testing.assert_allclose(reference_steps[::2], probs)


@pytest.mark.parametrize("method", ["auto", "shortest"])
def test_plot_agrees_with_hpd_partition_and_compatibility(method):
    rng = np.random.default_rng(0)
    first, second = rng.gamma(3, size=4000), rng.gamma(4, size=4000)
    plot = pc.plot_partition(first, second, n_cells=4, method=method)
    partition = pc.hpd_partition(first, n_cells=4, method=method)
    np.testing.assert_allclose(get_bar_heights(plot, 4), partition.probabilities(second))
    x = plot.get_viz("cell", panel="x")[0].get_paths()[0].vertices[:, 0]
    assert [x.min(), x.max()] == partition.cells.loc[0, ["lower", "upper"]].tolist()
    compat = pc.compatibility(first, second, n_cells=4, directed=True, method=method)
    title = plot.get_viz("title", panel="x cells").get_text()
    assert title == f"directed M = {compat.value:.1f} ± {compat.mcse:.1f}"


def test_cells_of_a_bimodal_density_have_equal_areas(seed_offset):
    rng = np.random.default_rng(seed_offset)
    values = rng.normal(size=10_000) + 12 * (rng.random(10_000) < 0.4)
    cells = pc.plot_partition(values, n_cells=5).get_viz("cell")
    np.testing.assert_allclose(list(map(compute_area, cells)), 0.2, atol=0.02)


def test_stem_is_split_between_the_cells_that_share_it():
    plot = pc.plot_partition(stats.bernoulli(0.25), stats.bernoulli(0.5), n_cells=2)
    first, second = (line.get_ydata() for line in plot.get_viz("cell_stem", panel="x"))
    np.testing.assert_allclose(first, [0, 0.5, np.nan])
    np.testing.assert_allclose(second, [0.5, 0.75, np.nan, 0, 0.25, np.nan])
    np.testing.assert_allclose(get_bar_heights(plot, 2), [1 / 3, 2 / 3])


def test_each_other_fit_has_bars():
    plot = pc.plot_partition(stats.norm(), stats.norm(), pooled=stats.norm(0, 1e-3), n_cells=2)
    np.testing.assert_allclose(get_bar_heights(plot, 2), 0.5)
    np.testing.assert_allclose(get_bar_heights(plot, 2, "pooled"), [1, 0], atol=1e-12)


def test_constant_parameter_is_marked_undefined():
    plot = pc.plot_partition(np.ones(100), stats.norm())
    assert "constant" in plot.get_viz("undefined", panel="x cells").get_text()
    plot = pc.plot_partition(stats.norm(), np.ones(100))
    assert "undefined" in plot.get_viz("title", panel="x cells").get_text()


def test_forty_parameters_fit_within_the_default_limit():
    values = np.random.default_rng(0).normal(size=(1, 200, 40))
    plot = pc.plot_partition(values, values, n_cells=2)
    assert plot.data.sizes["panel"] == 80
    assert plot.viz["col_index"]["x"].max() % 2 == 1


def test_title_gives_the_range_of_many_fits():
    plot = pc.plot_partition({str(mean): stats.norm(mean) for mean in (0, 0.0, 0.5, 1)}, n_cells=2)
    assert plot.get_viz("title", panel="x cells").get_text() == "directed M = 91.0 to 100.0"
