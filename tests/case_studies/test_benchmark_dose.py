import contextlib
import io

import numpy as np
import pytest
from scipy import special, stats

import pymc_compat as pc
from case_studies.output import KEYS, load_published_values
from case_studies.runner import run_study


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        output = run_study("benchmark_dose", tmp_path_factory.mktemp("results"))
    return output.comparison().set_index(KEYS).sort_index(), printed.getvalue(), output.directory


@pytest.mark.parametrize("table", ["3.2", "3.3"])
def test_values_are_within_their_error_of_the_exact_ones(study, table):
    computed, exact = study[0].loc[table], load_published_values().loc[table, "exact"].astype(float)
    assert computed.index.equals(exact.index)
    assert ((computed["computed"] - exact).abs() <= 4 * computed["mcse"] + 0.005).all(), computed


@pytest.mark.parametrize(
    ("row", "studies"), [("NTP", ["ntp"]), ("Kociba", ["kociba"]), ("pooled", ["ntp", "kociba"])]
)
def test_benchmark_doses_agree_with_quadrature(study, row, studies):
    beta0, beta1 = np.meshgrid(np.linspace(-5.5, -0.5, 500), np.linspace(1e-4, 0.07, 500))
    log_kernel = stats.norm.logpdf([beta0, beta1], 0, 100).sum(axis=0)
    for name in studies:
        for group in pc.datasets.benchmark_dose(name).itertuples():
            risk = special.expit(beta0 + beta1 * group.dose)
            log_kernel += stats.binom.logpmf(group.events, group.trials, risk)
    dose = (special.logit(0.1 + 0.9 * special.expit(beta0)) - beta0) / beta1
    for column, prob in {"BMD": 0.5, "BMDL": 0.05}.items():
        truth = np.quantile(dose, prob, weights=special.softmax(log_kernel), method="inverted_cdf")
        computed = study[0].loc["benchmark dose", row, column]
        assert abs(computed["computed"] - truth) <= 4 * computed["mcse"] + 0.005


def test_it_prints_the_summary_and_writes_the_figures(study):
    _, printed, directory = study
    assert all(word in printed for word in ("compat", "gain", "fsae", "BMDL"))
    names = {path.stem for path in directory.glob("*.png")}
    assert names == {"figure_3_6a", "figure_3_6b", "figure_3_6cd", "partition", "summary"}
