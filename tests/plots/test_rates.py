import pymc as pm
import pytest

import pymc_compat as pc

DECISION = "P(rate > 0.3) > 0.975"
OPTIONS = {"random_seed": 0, "progressbar": False}


def build_model(size):
    with pm.Model() as model:
        pm.Binomial("events", pm.Data("size", size), pm.Beta("rate", 1, 1), observed=0)
    return model


def test_design_without_history_has_no_weight_panels():
    scenarios = [{"rate": rate} for rate in (0.2, 0.3, 0.6)]
    result = pc.operating_characteristics(build_model(10), None, scenarios, DECISION, **OPTIONS)
    plot = pc.plot_operating_characteristics(result, backend="matplotlib")
    assert plot.data["panel"].values.tolist() == ["rate 0", "rate 1"]
    assert plot.get_viz("plot", panel="rate 1").get_xlabel() == "rate"


@pytest.mark.parametrize(("panel", "requirement"), [("power", 0.99), ("type1_error", 0.4)])
def test_axis_includes_a_distant_requirement(panel, requirement):
    search = pc.find_sample_size(
        build_model,
        None,
        [8, 10],
        DECISION,
        null={"rate": 0.3},
        alternative={"rate": 0.5},
        power=0.99,
        max_type1_error=0.4,
        **OPTIONS,
    )
    axis_range = pc.plot_sample_size(search, backend="bokeh").get_viz("plot", panel=panel).y_range
    assert axis_range.start < 0 < requirement < axis_range.end
