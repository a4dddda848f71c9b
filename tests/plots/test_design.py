import numpy as np
import pytest

import pymc_compat as pc

TIMES = np.linspace(-1, 1, 9)


def build_cubic_design(times):
    return np.vander(times, 4, increasing=True)


@pytest.fixture(scope="module")
def hypotheses():
    """A zero curve against a quadratic one, after five observations."""
    prior = pc.design.LinearHypotheses(np.zeros(4), [1.1, 0, -1.3, 0], 0.2 * np.eye(4))
    return prior.update(build_cubic_design(np.linspace(-1, 1, 5)), [-0.6, 0.9, 1.4, 0.3, 0.2])


@pytest.fixture(scope="module")
def design(hypotheses):
    return pc.design.optimize(hypotheses, build_cubic_design(TIMES), 3)


def test_curves_match_the_criterion_and_the_predictions(design, hypotheses):
    plot = pc.plot_design(design, backend="matplotlib")
    x, y = plot.get_viz("criterion", panel="criterion").get_data()
    assert x == pytest.approx(TIMES)
    assert y == pytest.approx(
        [hypotheses.expected_information(row) for row in build_cubic_design(TIMES)]
    )
    mean = plot.get_viz("mean", panel="prediction", model="H1").get_ydata()
    assert mean == pytest.approx(build_cubic_design(TIMES) @ hypotheses.mean)
    chosen = plot.get_viz("chosen", panel="criterion").get_offsets()
    assert chosen[:, 0].tolist() == np.unique(TIMES[design.indices]).tolist()


@pytest.mark.parametrize("backend", ["matplotlib", "bokeh", "plotly"])
def test_backends_draw_and_hide_visuals(design, backend):
    viz = pc.plot_design(design, backend=backend, visuals={"band": False}).viz
    assert {"mean", "criterion", "chosen", "count"} <= set(viz.children)
    assert "band" not in viz.children


def test_extreme_criterion_is_plotted_on_a_log_scale(hypotheses):
    updated = hypotheses.update(build_cubic_design([0.0]), [900.0])
    plot = pc.plot_design(
        pc.design.optimize(updated, build_cubic_design(TIMES), 1), backend="matplotlib"
    )
    assert plot.get_viz("ylabel", panel="criterion").get_text().startswith("log ")


def test_positions_must_match_the_candidates(design):
    with pytest.raises(pc.InputError, match=r"^x has 2 values"):
        pc.plot_design(design, [0, 1])
