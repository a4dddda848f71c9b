import numpy as np
import pytest
from arviz_plots import PlotCollection
from scipy import stats

import pymc_compat as pc
from pymc_compat.errors import InputError


def test_curves_match_the_exact_entropies_where_they_exist():
    fits = {"normal": stats.norm(0, 10), "gamma": stats.gamma(0.5)}
    plot = pc.plot_entropy(fits, k=[0.5, 1, 2], k1=[1, 3])
    normal = plot.get_viz("curve", panel="x: GFSAE, k₁ = 3", model="normal")
    assert normal.get_ydata()[1:] == pytest.approx([7.60, 4.17], abs=0.005)
    gamma = plot.get_viz("curve", panel="x: FSAE", model="gamma")
    assert gamma.get_xydata() == pytest.approx(np.array([[0.5, 0.3734138]]))


def test_unreliable_orders_are_faint(seed_offset):
    fit = pc.Fit(None, log_kernel=-np.random.default_rng(seed_offset).gamma(10, size=4000))
    plot = pc.plot_entropy(fit, k=[0.5, 1, 5], joint=True, log_normalizer=0)
    assert list(plot.get_viz("curve", panel="joint: FSAE").get_xdata()) == [0.5, 1]
    assert list(plot.get_viz("doubtful", panel="joint: FSAE").get_xdata()) == [0.5, 1, 5]


@pytest.mark.parametrize("backend", ["matplotlib", "bokeh", "plotly"])
def test_each_backend_draws_bands_and_undefined_panels(backend):
    draws = {"a": np.random.default_rng(0).normal(size=1000), "c": np.ones(1000)}
    plot = pc.plot_entropy(draws, backend=backend)
    assert isinstance(plot, PlotCollection)
    assert plot.get_viz("band", panel="a: FSAE") is not None
    assert plot.get_viz("undefined", panel="c: FSAE") is not None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 1}, "at least two"),
        ({"kind": "shannon"}, "kind must be"),
        ({"log_normalizer": 0}, "joint=True"),
        ({"log_normalizer": {"b": 0}}, "names b"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        pc.plot_entropy(stats.norm(), **options)


def test_kernel_values_imply_joint():
    fit = pc.Fit(None, log_kernel=-np.random.default_rng(0).gamma(2, size=1000))
    assert isinstance(pc.plot_entropy(fit, kind="fsae", backend="none"), PlotCollection)
