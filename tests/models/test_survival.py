import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

import pymc_compat as pc

NA = np.nan
# Times of 0, ties, a time on a cut, and every kind of missing covariate.
TRIAL = pd.DataFrame(
    [
        (0.0, 1, 0.5, 1, 1.0),
        (0.0, 0, -1.0, 0, 0.2),
        (1.0, 1, 2.0, NA, -0.7),
        (1.0, 1, NA, 1, 0.4),
        (2.5, 1, 0.1, 0, NA),
        (4.0, 0, NA, NA, NA),
    ],
    columns=["t", "v", "x", "b", "w"],
)
COLUMNS = {"time": "t", "event": "v"}
BETA, HAZARD, SIGMA = np.array([0.2, 0.5, -0.6, 0.3]), np.array([0.7, 0.3]), [0.9, 1.2]
ALPHA = np.array([0.1, -0.2, 0.8, 0.3, 0.4, -0.5])


def compute_cumulative_hazard(t):
    return HAZARD[0] * np.minimum(t, 1) + HAZARD[1] * np.maximum(t - 1, 0)


def integrate_likelihood_on_grid(row):
    """Sum over the number of causes and the binary, and integrate over x and w on a grid."""
    grid, step = np.linspace(-7, 7, 71, retstep=True)
    x, w = np.meshgrid(
        *(
            grid
            if np.isnan(value := getattr(row, name))
            else (value - column.mean()) / column.std()
            for name, column in TRIAL[["x", "w"]].items()
        )
    )
    causes = np.arange(400)[:, None, None]
    given_causes = (causes * HAZARD[int(row.t > 1)]) ** row.v
    given_causes = given_causes * np.exp(-causes * compute_cumulative_hazard(row.t))
    total = 0
    for b in (0, 1) if np.isnan(row.b) else (row.b,):
        covariates = (
            stats.norm.pdf(x, ALPHA[0], SIGMA[0])
            * stats.bernoulli.pmf(b, expit(ALPHA[1] + ALPHA[2] * x))
            * stats.norm.pdf(w, ALPHA[3] + ALPHA[4] * x + ALPHA[5] * b, SIGMA[1])
        )
        theta = np.exp(BETA[0] + BETA[1] * x + BETA[2] * b + BETA[3] * w)
        total += (covariates * stats.poisson.pmf(causes, theta) * given_causes).sum()
    return total * step ** np.isnan([row.x, row.w]).sum()


@pytest.fixture(scope="module")
def model():
    return pc.models.cure_rate(
        TRIAL,
        TRIAL,
        **COLUMNS,
        covariates=["x", "b", "w"],
        intervals=[1],
        profiles=pd.DataFrame({"x": TRIAL["x"].mean(), "b": [0, 1], "w": TRIAL["w"].mean()}),
        times=[0, 2, 1000],
    )


def make_point(residuals=(0, 0, 0, 0)):
    log_theta = BETA[0] + BETA[2] * TRIAL["b"].mean()
    return {
        "beta": BETA,
        "alpha": ALPHA,
        "sigma": SIGMA,
        "log_intensity": np.log(HAZARD) + log_theta,
        "missing_residual": residuals,
    }


def test_historical_rows_match_brute_force_with_nothing_left_latent(evaluate, model):
    (actual,) = evaluate(model, ["historical"], **make_point())
    expected = [integrate_likelihood_on_grid(row) for row in TRIAL.itertuples()]
    np.testing.assert_allclose(actual, np.log(expected), atol=1e-4)


def test_current_rows_match_brute_force_once_their_latents_are_integrated(model):
    density = model.compile_fn(
        model.logp(model["current"], sum=False)[0],
        inputs=model.value_vars,
        mode="FAST_COMPILE",
        on_unused_input="ignore",
    )
    nodes, weights = np.polynomial.hermite_e.hermegauss(16)
    total = 0
    for (x, x_weight), (w, w_weight) in itertools.product(
        zip(nodes, weights, strict=True), repeat=2
    ):
        values = make_point(np.array([x, w, x, w]))
        values["sigma_log__"] = np.log(values.pop("sigma"))
        total += x_weight * w_weight / (2 * np.pi) * np.exp(density(values))
    np.testing.assert_allclose(
        total, [integrate_likelihood_on_grid(row) for row in TRIAL.itertuples()], rtol=1e-4
    )


def test_outputs_and_hazard_prior(evaluate, model):
    names = ["hazard", "cure_fraction", "survival", "log_intensity"]
    hazard, cured, survival, prior = evaluate(model, names, **make_point())
    theta = np.exp(BETA[0] + BETA[2] * np.array([0, 1]))
    promoted = 1 - np.exp(-compute_cumulative_hazard(2))
    np.testing.assert_allclose(hazard, HAZARD)
    np.testing.assert_allclose(cured, np.exp(-theta))
    np.testing.assert_allclose(survival.T, [[1, 1], np.exp(-theta * promoted), cured])
    np.testing.assert_allclose(prior, stats.norm.logpdf(np.log(HAZARD), -np.log(4.5 / 4), 1.5))


def test_complete_and_all_cases_share_their_intervals():
    complete, all_cases = (
        pc.models.cure_rate(TRIAL, **COLUMNS, covariates="x", cases=cases, intervals=3)
        for cases in ("complete", "all")
    )
    assert complete.coords["interval"] == all_cases.coords["interval"] == ("0 to 1", "1 to inf")


def test_maximum_likelihood_on_e1690_is_the_known_one(outside_data):
    trial = pc.datasets.melanoma(path=outside_data / "melanoma/e1690.missing.dat")
    trial = trial.assign(breslow=np.log(trial["breslow"])).dropna(subset="breslow")
    model = pc.models.cure_rate(
        trial,
        time="failtime",
        event="relapse",
        covariates=["ifn", "age", "female", "breslow"],
        priors="dissertation",
    )
    negative_logp = -model.logp(jacobian=False)
    function = model.compile_fn(
        [negative_logp, -model.dlogp(jacobian=False)], inputs=model.value_vars, mode="FAST_COMPILE"
    )
    optimum = optimize.minimize(
        lambda x: function({"beta": x[:5], "hazard_log__": x[5:]}), np.zeros(15), jac=True
    )
    np.testing.assert_allclose(optimum.x[:5], [0.142, -0.182, 0.117, -0.105, 0.036], atol=0.002)


FLAT = pd.DataFrame(
    {
        "t": [1.0, 2, 3, 4, 5, 6, 7, 8],
        "v": [1, 1, 1, 0, 1, 0, 1, 0],
        "x": [0.3, NA, 1.1, -2, 0.9, 0.5, -1, 2],
        "b": [0, 1, 1, 0, 0, 1, 1, 0],
    }
)


def test_dissertation_prior_is_a_power_of_the_variance(evaluate):
    model = pc.models.cure_rate(FLAT, **COLUMNS, covariates="x", intervals=1, priors="dissertation")
    values = {"beta": [0, 0], "alpha": [0], "hazard": [1], "missing_residual": [0]}
    (prior,) = evaluate(model, ["sigma"], sigma=[3], **values)
    assert np.exp(prior) == pytest.approx((3**2) ** -3.5 * 3)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (FLAT, {"intervals": [7.5]}, "last interval"),
        (FLAT.assign(b=1 - FLAT["v"]), {"covariates": "b"}, "group with no event"),
        (FLAT.assign(c=FLAT["b"]), {"covariates": ["b", "c"]}, "collinear"),
        (
            FLAT.assign(b=[0, NA, 1, 0, 1, 1, 0, 1]),
            {"covariates": ["x", "b"]},
            "separate the values of column 'b'",
        ),
        (FLAT, {"historical": FLAT, "covariates": "b", "shared": "b"}, "weight 0"),
    ],
)
def test_improper_posteriors_are_refused(data, options, message):
    with pytest.raises(pc.InputError, match=message):
        pc.models.cure_rate(data, **COLUMNS, priors="dissertation", **options)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (FLAT.assign(t=FLAT["t"] - 2), {}, "'t'.*negative"),
        (FLAT.assign(t=FLAT["x"].abs()), {}, "'t'.*missing"),
        (FLAT.assign(v=FLAT["v"] + 1), {}, "'v'.*0 or 1"),
        (FLAT.assign(v=0), {}, "'v'.*no event"),
        (FLAT, {"intervals": 0}, "intervals"),
        (FLAT, {"intervals": [3, 1]}, "intervals"),
        (FLAT, {"times": [-1]}, "times"),
        (FLAT, {"priors": "flat"}, "priors"),
        (FLAT, {"covariates": "x", "profiles": FLAT}, "'x' of `profiles` has missing"),
    ],
)
def test_invalid_input_raises_an_error_that_names_it(data, options, message):
    with pytest.raises(pc.InputError, match=message):
        pc.models.cure_rate(data, **COLUMNS, **options)


def test_simulated_trials_take_their_times_and_events_from_a_simulator():
    def simulate_follow_up(truth, rng):
        """Draw the first of each subject's latent causes, and censor at 4."""
        causes = rng.poisson(np.exp(truth["beta"][0]), 200)
        with np.errstate(divide="ignore"):
            times = rng.exponential(1 / (causes * truth["hazard"][0]))
        return {"current": np.column_stack([times.clip(max=4), times < 4])}

    placeholder = pd.DataFrame({"years": np.ones(200), "relapse": 1})
    model = pc.models.cure_rate(
        placeholder, placeholder, time="years", event="relapse", intervals=1
    )
    actual = pc.operating_characteristics(
        model,
        "historical",
        [{"beta": -0.5, "hazard": 1.5, "drift": 0}],
        f"P(beta[{model.coords['term'][0]}] < 0) > 0.975",
        rules=[0],
        simulator=simulate_follow_up,
        n_trials=3,
        draws=200,
        random_seed=0,
        progressbar=False,
    )
    # With follow-up this long, the share without an event estimates the cure fraction.
    cured = 1 - actual.data[0]["current"][..., 1].mean(axis=1)
    np.testing.assert_allclose(actual.trials["estimate"], np.log(-np.log(cured)), atol=0.05)
