import arviz_stats
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit

import pymc_compat as pc

ARMS = pd.DataFrame({"name": [*"ABC"], "events": [0, 9, 400], "trials": [12, 48, 1500]})
# Precise and vague studies together cause divergences in both the centered and non-centered form.
MIXED = pd.DataFrame({"estimate": [1.0, 3.0, 2.2, -4, 9, 2], "se": [0.02, 0.05, 0.3, 5, 8, 1]})


def test_posterior_and_prediction_match_quadrature(seed_offset):
    model = pc.models.meta_analysis(MIXED, prior_sd=10, tau_scale=2)
    fit = pm.sample(
        5000, model=model, chains=4, cores=1, random_seed=seed_offset, progressbar=False
    )
    assert not fit.sample_stats["diverging"].any()
    mu, tau = np.meshgrid(np.linspace(-10, 14, 481), np.arange(0.01, 10, 0.02))
    weight = stats.norm.pdf(mu, 0, 10) * stats.norm.pdf(tau, 0, 2)
    for study in MIXED.itertuples():
        weight *= stats.norm.pdf(study.estimate, mu, np.hypot(tau, study.se))
    draws = fit.posterior
    for values, exact in [
        (draws["mu"], mu),
        (draws["tau"], tau),
        (draws["theta_new"] > 4, stats.norm.sf(4, mu, tau)),
    ]:
        values = values.astype(float)
        error = float(values.mean()) - np.average(exact, weights=weight)
        assert abs(error) < 4 * float(arviz_stats.mcse(values))


def test_binomial_model_has_the_stated_priors_and_likelihood(evaluate):
    model = pc.models.meta_analysis(ARMS, ARMS, likelihood="binomial", study="name")
    z = np.array([0.3, -1, 2])
    point = {"z_mu": 0.5, "tau": 0.4, "z_new": 1, "z_theta": z, "z_theta_historical": z}
    mu, likelihood, new = evaluate(model, ["mu", "current", "p_new"], **point)
    for name, mean, sd in [("mu", 0, 10), ("theta", mu, 0.4)]:
        free = f"z_{name}"
        effect, prior = evaluate(model, [name, free], **point)
        (stepped,) = evaluate(model, [name], **point | {free: point[free] + 1})
        log_jacobian = np.log(stepped - effect)
        np.testing.assert_allclose(prior - log_jacobian, stats.norm.logpdf(effect, mean, sd))
    np.testing.assert_allclose(
        likelihood, stats.binom.logpmf(ARMS["events"], ARMS["trials"], expit(effect))
    )
    assert new == pytest.approx(expit(mu + 0.4))
    assert model.coords["study"] == ("A", "B", "C")


def test_common_model_gives_every_study_the_same_parameter(evaluate):
    model = pc.models.meta_analysis(MIXED, pooling="common")
    likelihood, new = evaluate(model, ["current", "theta_new"], mu=2)
    np.testing.assert_allclose(likelihood, stats.norm.logpdf(MIXED["estimate"], 2, MIXED["se"]))
    assert new == 2


def test_default_priors_follow_the_units(evaluate):
    point = {"z_mu": 1, "z_theta": np.zeros(6), "z_new": 0}
    small, large = (
        evaluate(pc.models.meta_analysis(MIXED * unit), ["z_mu", "tau"], tau=2 * unit, **point)
        for unit in (1, 1000)
    )
    np.testing.assert_allclose(np.subtract(small, large), [0, np.log(1000)], atol=1e-9)


def test_default_priors_do_not_depend_on_which_studies_are_called_historical(evaluate):
    split, unsplit = (
        evaluate(model, ["tau", "z_mu"], tau=2, z_mu=1, z_new=0, **effects)
        for model, effects in [
            (
                pc.models.meta_analysis(MIXED[:1], MIXED[1:]),
                {"z_theta": [0], "z_theta_historical": np.zeros(5)},
            ),
            (pc.models.meta_analysis(MIXED), {"z_theta": np.zeros(6)}),
        ]
    )
    np.testing.assert_allclose(split, unsplit)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (MIXED.assign(se=0), {}, "'se'.*positive"),
        (ARMS, {}, "no column 'estimate'"),
        (ARMS.assign(name="A"), {"likelihood": "binomial", "study": "name"}, "'name'.*repeated"),
        (MIXED, {"likelihood": "poisson"}, "likelihood"),
        (MIXED, {"pooling": "none"}, "pooling"),
        (MIXED, {"tau_scale": -1}, "tau_scale"),
    ],
)
def test_invalid_input_raises_an_error_that_names_it(data, options, message):
    with pytest.raises(pc.InputError, match=message):
        pc.models.meta_analysis(data, **options)


def test_different_studies_are_not_paired_and_their_mean_is_compared():
    def sample_prior(shift):
        model = pc.models.meta_analysis(MIXED.assign(estimate=MIXED["estimate"] + shift))
        options = {"random_seed": shift, "compile_kwargs": {"mode": "FAST_COMPILE"}}
        draws = pm.sample_prior_predictive(200, model, **options)
        draws["posterior"] = draws["prior"].to_dataset()
        return pc.Fit(draws, model)

    fits = sample_prior(0), sample_prior(5)
    assert set(pc.summary(*fits).index) == {"mu", "tau", "theta_new"}
    with pytest.raises(pc.MatchError, match=r"z_mu.*var_names="):
        pc.compatibility(*fits, joint=True)
