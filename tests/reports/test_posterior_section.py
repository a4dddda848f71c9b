"""The report on a result of `sample_posterior`."""

import html
import re

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import integrate, stats

import pymc_compat as pc

DECISION = "P(treated - control < 0) > 0.975"


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        control, treated = pm.Beta("control", 1, 1), pm.Beta("treated", 1, 1)
        pm.Binomial("controls", 60, control, observed=19)
        pm.Binomial("<treated>", 120, treated, observed=23)
        pm.Binomial("earlier", 300, control, observed=92)
    return model


def write_report(fit, directory, **options):
    page = pc.report(fit, directory / "report.html", **options).read_text("utf-8")
    return page, list(map(html.unescape, re.findall(r"<p>(.*?)</p>", page)))


def test_report_on_a_saved_fit_leads_with_the_decision(model, tmp_path, seed_offset):
    fit = pc.sample_posterior(model, "earlier", 0.5, random_seed=seed_offset, progressbar=False)
    fit.to_netcdf(tmp_path / "fit.nc")
    loaded = xr.load_datatree(tmp_path / "fit.nc")
    page, (first, second, third) = write_report(loaded, tmp_path, decision=DECISION)
    assert first.startswith(f"The criterion {DECISION} is met: ")
    assert second.startswith("Without borrowing it is not met")

    probability, mcse = map(float, re.search(r"is ([\d.]+) ±(\d\.\d+)", first).groups())
    control, treated = stats.beta(66, 146), stats.beta(24, 98)
    expected = integrate.quad(lambda x: control.pdf(x) * treated.cdf(x), 0, 1)[0]
    assert probability == pytest.approx(expected, abs=4 * mcse)
    assert (
        "180 current observations with 300 historical ones, by a power prior with a0=0.5" in third
    )
    assert "Beta(1, 1)" in page
    assert "&lt;treated&gt;" in page
    assert re.search(rf"random_seed</dt>\s*<dd>{seed_offset}<", page)


@pytest.mark.parametrize(
    ("historical", "rule", "text"),
    [
        ("earlier", pc.RobustMixtureRule(), "the history has a weight of 0.9"),
        ("earlier", pc.CommensurateRule(), "For control, borrowing adds"),
        (None, 0, "no historical data"),
    ],
)
def test_report_without_a_decision_states_the_borrowing(model, tmp_path, historical, rule, text):
    fit = pc.sample_posterior(model, historical, rule, random_seed=0, progressbar=False)
    page, (first,) = write_report(fit, tmp_path)
    assert text in first
    assert ">nan<" not in page
    with pytest.raises(pc.ModelError, match="decision names 'effect'"):
        write_report(fit, tmp_path, decision="P(effect < 0) > 0.9")


def test_other_trees_are_refused(tmp_path):
    tree = xr.DataTree.from_dict({"posterior": xr.Dataset({"x": ("draw", np.zeros(3))})})
    with pytest.raises(pc.InputError, match="sample_posterior"):
        write_report(tree, tmp_path)
