"""A fit that fails its checks yields NaN or an error, never a number."""

import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_compat as pc
from pymc_compat.inference.escalation import Escalation
from pymc_compat.inference.mcmc_stage import NO_VERIFIED_FIT
from pymc_compat.measures.verdicts import Verdict, classify_conflicts

OPTIONS = {"draws": 250, "random_seed": 0, "progressbar": False}


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("current", mu, observed=0.0)
        pm.Normal("historical", mu, observed=1.0)
    return model


@pytest.fixture
def fail_fits(monkeypatch):
    """Return a function that makes the engine fail wherever `should_fail(*powers)` is true."""
    iterate_blocks = Escalation.iterate_blocks

    def install(should_fail):
        def iterate_or_fail(self, *arguments):
            if should_fail(*self._batch.target.inputs.powers[0]):
                return iter([self._batch.create_failed_block(0, NO_VERIFIED_FIT())])
            return iterate_blocks(self, *arguments)

        monkeypatch.setattr(Escalation, "iterate_blocks", iterate_or_fail)

    return install


def test_weights_beside_a_failed_anchor_have_no_estimates(model, fail_fits, tmp_path):
    fail_fits(lambda a0, current: a0 > 0.6 and current)
    sweep = pc.power_sweep(model, "historical", joint=True, **OPTIONS)
    table = sweep.summary()
    assert table.loc[pd.IndexSlice[:, 0.61:], :].drop(columns="diagnosis").isna().all(axis=None)
    assert table.loc[pd.IndexSlice[:, 0.61:], "diagnosis"].str.contains("no method converged").all()
    valid = table.loc["mu"].loc[:0.6]
    assert (abs(valid["mean"] - valid.index / (2 + valid.index)) < 4 * valid["mcse_mean"]).all()
    assert table["borrowed_share"].isna().all()
    assert max(sweep.max_gain(target).a0_range[1] for target in sweep.targets) <= 0.6
    tipping_point = sweep.find_tipping_point("P(mu > -3) > 0.9")
    assert tipping_point.table["decision"].isna().sum() == 40
    assert "cannot be judged at 40 of the weights" in repr(tipping_point)
    with pytest.raises(pc.EstimationError, match=r"a0=0\.9 failed its checks: no method converged"):
        sweep.posterior(0.9)

    sweep.to_netcdf(tmp_path / "sweep.nc")
    loaded = pc.PowerSweep.from_netcdf(tmp_path / "sweep.nc", model)
    pd.testing.assert_frame_equal(loaded.summary(), table)


def test_failed_reference_leaves_estimates_without_gains(model, fail_fits):
    fail_fits(lambda a0, _: a0 == 0)
    sweep = pc.power_sweep(model, "historical", joint=True, **OPTIONS)
    table = sweep.summary()
    assert table[["gain", "precision_ratio"]].isna().all(axis=None)
    assert table.loc["mu", "mean"].isna().tolist() == [True] + 100 * [False]
    assert classify_conflicts(sweep.compatibility).tolist() == [Verdict.FAILED]
    with pytest.raises(pc.InputError, match="no method converged at a0=0"):
        sweep.max_gain("mu")


def test_failed_historical_fit_gives_no_verdict(model, fail_fits):
    fail_fits(lambda _, current: current == 0)
    sweep = pc.power_sweep(model, "historical", **OPTIONS)
    assert sweep.compatibility.drop(columns="diagnosis").isna().all(axis=None)
    assert classify_conflicts(sweep.compatibility).tolist() == [Verdict.FAILED]
    assert sweep.summary()["gain"].notna().all()


def test_sweep_of_failed_fits_has_no_number(model, fail_fits, tmp_path):
    fail_fits(lambda *_: True)
    sweep = pc.power_sweep(model, "historical", joint=True, **OPTIONS)
    assert sweep.summary().drop(columns="diagnosis").isna().all(axis=None)
    assert "no method converged at a0=1" in repr(sweep)
    page = pc.report(sweep, tmp_path / "report.html").read_text(encoding="utf-8")
    assert "no method converged" in page


def test_failed_refit_gives_no_number(model, fail_fits):
    fail_fits(lambda *_: True)
    fits = {key: {"mu": stats.norm.rvs(size=(4, 250), random_state=key)} for key in range(3)}
    table = pc.compare_studies(fits, model=lambda _: model, **OPTIONS).by_study
    assert table[["compat_rest", "conflict_p"]].isna().all(axis=None)
    assert table["diagnosis"].str.contains("no method converged").all()
