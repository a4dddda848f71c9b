import numpy as np
import pytest
from arviz_base import from_dict
from scipy import stats

import pymc_compat as pc
from pymc_compat.errors import InputError

SHAPE = (4, 1000)


@pytest.fixture
def rng(seed_offset):
    return np.random.default_rng(seed_offset)


@pytest.fixture
def idata(rng):
    """Estimates of 1 and 5, with standard error 0.5, under standard normal priors."""
    groups = {
        "posterior": {
            "mu": rng.normal([0.8, 4], 0.2**0.5, (*SHAPE, 2)),
            "uninformed": rng.normal(size=SHAPE),
        },
        "prior": {"mu": rng.normal(size=(1, 4000, 2)), "uninformed": rng.normal(size=(1, 4000))},
    }
    return from_dict(groups, coords={"site": ["near", "far"]}, dims={"mu": ["site"]})


def test_normal_model(idata):
    table = pc.prior_summary(idata)
    near, far, uninformed = (table.loc[row] for row in ("mu[near]", "mu[far]", "uninformed"))
    for row, mean in ((near, 0.8), (far, 4)):
        assert row["contraction"] == pytest.approx(0.8, abs=4 * row["mcse_contraction"])
        assert row["kl"] == pytest.approx((mean**2 - 0.8 - np.log(0.2)) / 2, abs=4 * row["mcse_kl"])
    assert near["conflict_p"] == pytest.approx(2 * stats.norm.sf(1 / 1.25**0.5), abs=0.03)
    assert near["diagnosis"] == ""
    assert far["conflict_p"] < 1e-4
    assert uninformed["kl"] < 0.005
    assert np.isnan(uninformed["conflict_p"])
    assert "did not clearly fall" in uninformed["diagnosis"]
    assert "gain" not in table


def test_the_prior_can_be_passed_separately_or_as_a_file(idata, tmp_path):
    expected = pc.prior_summary(idata)
    idata.to_netcdf(path := tmp_path / "fit.nc")
    posterior = idata["posterior"].to_dataset()
    for table in (
        pc.prior_summary(path),
        *(pc.prior_summary(posterior, prior=p) for p in (idata, idata["prior"], path)),
    ):
        assert table.equals(expected)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(
    ("posterior", "prior", "conflicts"),
    [
        (stats.gamma(100, scale=0.01), stats.halfnorm(0, 100), False),
        (stats.gamma(100, scale=0.04), stats.halfnorm(0, 1), True),
        (stats.beta(2, 200), stats.uniform(), False),
        (stats.norm(5, 0.2), stats.cauchy(), False),
        (stats.norm(500, 0.2), stats.cauchy(), True),
        (stats.beta(20, 180), stats.beta(10, 10), True),
        (stats.poisson(40), stats.randint(0, 100), False),
    ],
)
def test_conflict_follows_the_shape_of_the_prior(posterior, prior, conflicts, exact, rng):
    prior_input = prior if exact else prior.rvs(size=4000, random_state=rng)
    table = pc.prior_summary(posterior.rvs(size=SHAPE, random_state=rng), prior=prior_input)
    p = table["conflict_p"].item()
    assert p < 0.01 if conflicts else p > 0.05


def test_conflict_is_uniform_when_the_prior_is_right(rng):
    successes = rng.binomial(200, rng.beta(4, 8, 200))
    posterior = {"p": rng.beta(4 + successes, 208 - successes, (1, 1000, 200))}
    table = pc.prior_summary(posterior, prior={"p": rng.beta(4, 8, (1, 1000, 200))})
    assert stats.kstest(table["conflict_p"], "uniform").pvalue > 0.01


def test_a_fit_without_a_prior_is_rejected(idata):
    with pytest.raises(InputError, match="sample_prior_predictive"):
        pc.prior_summary(idata["posterior"].to_dataset())
