import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.special import expit

import pymc_compat as pc

NTP, KOCIBA = pc.datasets.benchmark_dose("ntp"), pc.datasets.benchmark_dose("kociba")


@pytest.mark.parametrize("risk", [0.01, 0.1, 0.5])
def test_benchmark_dose_has_the_extra_risk(evaluate, risk):
    model = pc.models.benchmark_dose(NTP, extra_risk=risk)
    (bmd,) = evaluate(model, ["bmd"], beta0=-2, beta1=0.03)
    assert (expit(-2 + 0.03 * bmd) - expit(-2)) / expit(2) == pytest.approx(risk)


def test_a_falling_curve_gives_the_bound_and_not_a_negative_dose(evaluate):
    (bmd,) = evaluate(pc.models.benchmark_dose(NTP), ["bmd"], beta0=-2, beta1=-0.01)
    assert bmd == pytest.approx(7100)


def test_historical_study_uses_a_separate_unshared_coefficient(evaluate):
    model = pc.models.benchmark_dose(NTP, KOCIBA, shared="beta1")
    actual = evaluate(model, ["current", "historical"], beta0=-3, beta1=0.03, beta0_historical=-2)
    for terms, study, intercept in zip(actual, (NTP, KOCIBA), (-3, -2), strict=True):
        p = expit(intercept + 0.03 * study["dose"])
        np.testing.assert_allclose(terms, stats.binom.logpmf(study["events"], study["trials"], p))


@pytest.mark.parametrize("unit", [1e4, 1e-6])
def test_the_default_priors_do_not_depend_on_the_dose_unit(evaluate, unit):
    def compute_log_ratio(scale):
        model = pc.models.benchmark_dose(NTP.assign(dose=NTP["dose"] * scale))
        return np.diff([evaluate(model, ["beta1"], beta0=-3, beta1=b / scale)[0] for b in (0, 0.3)])

    assert compute_log_ratio(unit) == pytest.approx(compute_log_ratio(1))


def test_prior_sd_gives_the_priors_of_the_dissertation(evaluate):
    model = pc.models.benchmark_dose(NTP, prior_sd=100)
    actual = evaluate(model, ["beta0", "beta1"], beta0=-30, beta1=50)
    np.testing.assert_allclose(actual, stats.norm.logpdf([-30, 50], 0, 100))


POINT = {"beta0": -1.5, "beta1": 0.03, "background": 0.1, "scale": 40, "plateau": 0.6}
POINT |= {"power": 1.7, "excess_power": 0.7, "linear_fraction": 0.3}
EXTRA_RISKS = {
    "log_logistic": stats.fisk(1.7).cdf,
    "log_probit": stats.lognorm(1).cdf,
    "weibull": stats.weibull_min(1.7).cdf,
    "gamma": stats.gamma(1.7, scale=1 / 1.7).cdf,
    "quantal_linear": stats.expon.cdf,
    "multistage": lambda x: stats.expon.cdf(0.3 * x + 0.7 * x**2),
    "hill": lambda x: 0.6 * stats.fisk.cdf(x, 1.7),
}


def compute_risk(shape, dose):
    if shape in EXTRA_RISKS:
        return 0.1 + 0.9 * EXTRA_RISKS[shape](dose / 40)
    return {"logistic": expit, "probit": stats.norm.cdf}[shape](-1.5 + 0.03 * dose)


@pytest.mark.parametrize("shape", ["logistic", "probit", *EXTRA_RISKS])
def test_every_shape_has_its_likelihood_and_its_dose_at_added_risk(evaluate, shape):
    model = pc.models.benchmark_dose(NTP, KOCIBA, shape=shape, risk="added", extra_risk=0.2)
    actual, bmd = evaluate(model, ["historical", "bmd"], **POINT)
    risks = compute_risk(shape, KOCIBA["dose"])
    expected = stats.binom.logpmf(KOCIBA["events"], KOCIBA["trials"], risks)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    assert compute_risk(shape, bmd) - compute_risk(shape, 0) == pytest.approx(0.2, rel=1e-5)


def test_fractional_counts_extend_the_binomial_likelihood(evaluate):
    data = NTP.assign(trials=NTP["trials"] - 0.4, events=NTP["events"] + 0.25)
    (actual,) = evaluate(pc.models.benchmark_dose(data), ["current"], **POINT)
    events, trials = data["events"], data["trials"]
    density = stats.beta.logpdf(
        compute_risk("logistic", data["dose"]), events + 1, trials - events + 1
    )
    np.testing.assert_allclose(actual, density - np.log(trials + 1))


def test_doses_beyond_the_tested_range_are_not_compared(seed_offset):
    rng = np.random.default_rng(seed_offset)
    fits = [
        xr.DataTree.from_dict(
            {
                "posterior": xr.Dataset(
                    {"bmd": (("chain", "draw"), rng.uniform(2, 9, (4, 500)) * top)}
                ),
                "constant_data": xr.Dataset({"bmd_censored_above": top}),
            }
        )
        for top in (100, 2000)
    ]
    assert pc.summary(*fits).loc["bmd", ["compat", "conflict_p"]].isna().all()
    assert pc.models.benchmark_dose(NTP)["bmd_censored_above"].get_value() == 71


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (NTP, {"shared": ["slope"]}, "slope"),
        (NTP, {"extra_risk": 10}, "extra_risk"),
        (NTP, {"extra_risk": "10%"}, "extra_risk"),
        (NTP, {"prior_sd": 0}, "prior_sd"),
        (NTP, {"prior_sd": 1, "shape": "hill"}, "prior_sd applies"),
        (NTP, {"shape": "linear"}, "shape"),
        (NTP.assign(events=60), {}, "'events'.*must not exceed"),
        (NTP.assign(dose=0), {}, "'dose' is zero"),
    ],
)
def test_invalid_input_raises_an_error_that_names_it(data, options, message):
    with pytest.raises(pc.InputError, match=message):
        pc.models.benchmark_dose(data, **options)
