"""Hard posteriors whose means and marginal likelihoods are known by quadrature or enumeration.

The data are simulated or made up. Each function adds variables to the model in context, and
returns the exact values, which it computes with SciPy alone. The observed variable ``historical``,
if there is one, has the power `A0`.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from pymc_compat._typing import FloatArray
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import WeightedModel, get_weighted_model
from pymc_compat.inference.posterior import Posterior

A0 = 0.5
SCHOOL_EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
SCHOOL_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


class Exact(NamedTuple):
    """The log marginal likelihood, and the posterior mean of some scalar variables."""

    log_normalizer: float
    means: dict[str, float]


def integrate(log_density: FloatArray, cell_size: Any, **values: Any) -> Exact:
    """Apply the rectangle rule to a log density on a grid."""
    log_masses = log_density + np.log(cell_size)
    weights = special.softmax(log_masses)
    means = {name: float(np.sum(weights * value)) for name, value in values.items()}
    return Exact(float(special.logsumexp(log_masses)), means)


def create_grid(lower: float, upper: float, count: int) -> tuple[FloatArray, float]:
    """Return the midpoints of equal cells, and their width."""
    width = (upper - lower) / count
    return lower + width * np.arange(0.5, count), width


def add_indicator(name: str, condition: Any) -> None:
    """Record an event, whose mean is its probability."""
    pm.Deterministic(name, pt.cast(condition, "float64"))


def add_spike_and_slab() -> Exact:
    """Put half of the prior in a spike of SD 0.001."""
    effect = pm.NormalMixture("effect", [0.5, 0.5], 0, sigma=[0.001, 1])
    pm.Normal("current", effect, 0.2, observed=0.5)
    pm.Normal("historical", effect, 0.4, observed=0.3)
    add_indicator("is_positive", effect > 0)
    x, width = create_grid(-2, 2, 200_000)
    log_density = np.log(stats.norm.pdf(x, 0, 0.001) / 2 + stats.norm.pdf(x) / 2)
    log_density += stats.norm.logpdf(0.5, x, 0.2) + A0 * stats.norm.logpdf(0.3, x, 0.4)
    return integrate(log_density, width, effect=x, is_positive=x > 0)


def add_spikes_in_regression(
    count: int = 3, estimates: Any = (0.0, 0.35, 0.6), correlation: float = 0.5
) -> Exact:
    """Give each of several correlated coefficients a spike, beside a vague intercept."""
    rng = np.random.default_rng(count)
    own = np.sqrt(1 / correlation - 1) * rng.normal(size=(40, count))
    design = np.column_stack([np.ones(40), own + rng.normal(size=(40, 1))])
    outcome = design @ np.r_[3, np.resize(estimates, count)] + rng.normal(size=40)
    slopes = pm.NormalMixture("slopes", [0.5, 0.5], 0, sigma=[0.001, 1], shape=count)
    intercept = pm.Normal("intercept", 0, 100)
    pm.Normal("current", intercept + design[:, 1:] @ slopes, observed=outcome)
    pm.Deterministic("second", slopes[1])
    log_masses, means = [], []
    for sds in itertools.product([100], *[[0.001, 1]] * count):
        covariance = np.eye(40) + design * np.square(sds) @ design.T
        log_masses.append(stats.multivariate_normal(cov=covariance).logpdf(outcome))
        means.append(np.square(sds) * (design.T @ np.linalg.solve(covariance, outcome)))
    first, _, second, *_ = np.transpose(means)
    return integrate(np.array(log_masses), 0.5**count, intercept=first, second=second)


def add_many_spikes() -> Exact:
    """Use six spikes, which give 64 modes."""
    return add_spikes_in_regression(6, (0.2, 0.3))


def add_collinear_spikes() -> Exact:
    """Use eight spikes, on predictors whose correlation is 0.95."""
    return add_spikes_in_regression(8, (0.0, 0.4, 0.0), 0.95)


def add_robust_mixture_prior() -> Exact:
    """Put binomial data in conflict with the informative part of a beta mixture."""
    weights, a, b = np.array([0.5, 0.3, 0.2]), np.array([300, 20, 1]), np.array([920, 42, 1])
    rate = pm.Mixture("rate", weights, pm.Beta.dist(a, b))
    pm.Binomial("current", 30, rate, observed=14)
    log_masses = stats.betabinom.logpmf(14, 30, a, b)
    return integrate(log_masses, weights, rate=(a + 14) / (a + b + 30))


def add_heavy_tailed_conflict(historical_count: int = 41) -> Exact:
    """Give two distant Student t studies nearly equal weight, with the initial point at one."""
    current, historical = np.linspace(-1, 1, 20), np.linspace(19, 21, historical_count)
    mu = pm.Normal("mu", 0, 20)
    pm.StudentT("current", nu=3, mu=mu, observed=current)
    pm.StudentT("historical", nu=3, mu=mu, observed=historical)
    x, width = create_grid(-5, 25, 6000)
    log_density = stats.norm.logpdf(x, 0, 20) + stats.t.logpdf(current[:, None] - x, 3).sum(axis=0)
    log_density += A0 * stats.t.logpdf(historical[:, None] - x, 3).sum(axis=0)
    return integrate(log_density, width, mu=x)


def add_balanced_conflict() -> Exact:
    """Give the two modes of a conflict comparable masses."""
    return add_heavy_tailed_conflict(40)


def add_vague_beta_priors() -> Exact:
    """Use Beta(1e-4, 1e-4) priors for an arm with events, one with none and one with no data."""
    control, treated, unused = (pm.Beta(name, 1e-4, 1e-4) for name in ("control", "treated", "new"))
    pm.Binomial("current", 250, control, observed=40)
    pm.Binomial("historical", 60, treated, observed=0)
    add_indicator("is_tiny", treated < 1e-300)
    add_indicator("is_high", unused > 0.5)
    log_normalizer = stats.betabinom.logpmf(40, 250, 1e-4, 1e-4)
    log_normalizer += special.betaln(1e-4, 1e-4 + A0 * 60) - special.betaln(1e-4, 1e-4)
    is_tiny = stats.beta.cdf(1e-300, 1e-4, 1e-4 + A0 * 60)
    return Exact(
        log_normalizer, {"control": 40.0001 / 250.0002, "is_tiny": is_tiny, "is_high": 0.5}
    )


def add_unidentified_difference() -> Exact:
    """Observe only the sum of two parameters with N(0, 100²) priors."""
    control, effect = pm.Normal("control", 0, 100), pm.Normal("effect", 0, 100)
    pm.Normal("current", control + effect, 0.01, observed=3.0)
    add_indicator("is_large", effect > 100)
    is_large = stats.norm.sf(100, 1.5, 100 / np.sqrt(2))
    return Exact(stats.norm.logpdf(3, 0, 100 * np.sqrt(2)), {"effect": 1.5, "is_large": is_large})


def add_separation() -> Exact:
    """Separate a logistic regression completely, under N(0, 100²) priors."""
    dose, events = np.array([0.0, 2, 4, 10]), np.array([0, 0, 0, 10])
    intercept, slope = pm.Normal("intercept", 0, 100), pm.Normal("slope", 0, 100)
    pm.Binomial("current", 10, logit_p=intercept + slope * dose, observed=events)
    (a, a_width), (b, b_width) = create_grid(-600, 20, 1500), create_grid(-5, 160, 2000)
    a = a[:, None]
    log_density = stats.norm.logpdf(a, 0, 100) + stats.norm.logpdf(b, 0, 100)
    for x, count in zip(dose, events, strict=True):
        log_density += 10 * special.log_expit((a + b * x) * (1 if count else -1))
    return integrate(log_density, a_width * b_width, intercept=a, slope=b)


def add_normal_hierarchy(effects: FloatArray, errors: FloatArray, is_centered: bool) -> Exact:
    """Add a normal meta-analysis, and integrate its marginal posterior of mu and tau."""
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    if is_centered:
        theta = pm.Normal("theta", mu, tau, shape=len(effects))
    else:
        theta = mu + tau * pm.Normal("offset", shape=len(effects))
    pm.Normal("current", theta, errors, observed=effects)
    pm.Deterministic("first", theta[0])
    add_indicator("is_in_neck", tau < 0.5)
    (m, m_width), (t, t_width) = create_grid(-25, 30, 550), create_grid(0, 60, 1200)
    m = m[:, None]
    log_density = stats.norm.logpdf(m, 0, 5) + stats.halfcauchy.logpdf(t, 0, 5)
    for effect, error in zip(effects, errors, strict=True):
        log_density += stats.norm.logpdf(effect, m, np.hypot(t, error))
    first = m + (effects[0] - m) * t**2 / (t**2 + errors[0] ** 2)
    return integrate(log_density, m_width * t_width, mu=m, tau=t, first=first, is_in_neck=t < 0.5)


def add_centered_funnel() -> Exact:
    """Use the centered form of the eight schools of Rubin (1981)."""
    return add_normal_hierarchy(SCHOOL_EFFECTS, SCHOOL_ERRORS, True)


def add_noncentered_funnel() -> Exact:
    """Use the non-centered form of the eight schools."""
    return add_normal_hierarchy(SCHOOL_EFFECTS, SCHOOL_ERRORS, False)


def add_large_hierarchy() -> Exact:
    """Use 48 simulated sites, non-centered, whose scale is only weakly determined."""
    effects = np.random.default_rng(0).normal(2, 1.25, 48)
    return add_normal_hierarchy(effects, np.ones(48), False)


def add_hierarchy_with_unknown_scales() -> Exact:
    """Use 8 simulated groups of 6 rows, non-centered, with both SDs unknown."""
    rng = np.random.default_rng(1)
    outcomes = rng.normal(rng.normal(1, 0.5, 8), 1, (6, 8))
    mu, tau, sigma = pm.Normal("mu", 0, 10), pm.HalfNormal("tau", 2), pm.HalfNormal("sigma", 5)
    pm.Normal("current", mu + tau * pm.Normal("offset", shape=8), sigma, observed=outcomes)
    add_indicator("is_in_neck", tau < 0.1)
    grids, widths = zip(
        *map(create_grid, (-4, 0, 0.4), (6, 5, 2.5), (200, 250, 50), strict=True), strict=True
    )
    m, t, s = np.ix_(*grids)
    log_density = stats.norm.logpdf(m, 0, 10) + stats.halfnorm.logpdf(t, 0, 2)
    log_density = log_density + stats.halfnorm.logpdf(s, 0, 5)
    for group in outcomes.T:
        log_density += stats.norm.logpdf(group.mean(), m, np.sqrt(t**2 + s**2 / 6))
        log_density -= 3 * group.var() / s**2 + 2.5 * np.log(2 * np.pi * s**2) + np.log(6) / 2
    return integrate(log_density, np.prod(widths), mu=m, tau=t, sigma=s, is_in_neck=t < 0.1)


def add_binary_indicator() -> Exact:
    """Shift a mean by a Bernoulli variable, under a censored history."""
    shift, mu = pm.Bernoulli("shift", 0.5), pm.Normal("mu")
    pm.Normal("current", mu + shift, observed=0.0)
    pm.Censored("historical", pm.Normal.dist(mu + shift), None, 2, observed=[1.5, 2, 2])
    (x, width), s = create_grid(-8, 8, 2000), np.array([[0], [1]])
    log_density = stats.norm.logpdf(x) + stats.norm.logpdf(x + s)
    log_density += A0 * (stats.norm.logpdf(1.5, x + s) + 2 * stats.norm.logsf(2, x + s))
    return integrate(log_density, width / 2, mu=x, shift=s)


def add_change_point() -> Exact:
    """Change a Poisson rate at one of 59 times."""
    times = np.arange(60)
    counts = np.random.default_rng(0).poisson(np.where(times < 25, 3, 2))
    change, rates = pm.DiscreteUniform("change", 1, 59), pm.Exponential("rates", 0.5, shape=2)
    pm.Poisson("current", rates[pt.cast(times >= change, "int64")], observed=counts)
    pm.Deterministic("early", rates[0])
    k, before = times[1:], counts.cumsum()[:-1]
    log_masses = 2 * np.log(0.5) - special.gammaln(counts + 1).sum()
    for total, length in ((before, k), (counts.sum() - before, 60 - k)):
        log_masses += special.gammaln(total + 1) - (total + 1) * np.log(length + 0.5)
    return integrate(log_masses, 1 / 59, change=k, early=(before + 1) / (k + 0.5))


def add_parameter_dependent_support() -> Exact:
    """Bound uniform data by a parameter, far in the tail of its prior."""
    top = pm.LogNormal("top", 0, 1)
    pm.Uniform("current", 0, top, observed=[3.0, 50.0, 20.0])
    x, width = create_grid(50, 3000, 300_000)
    return integrate(stats.lognorm.logpdf(x, 1) - 3 * np.log(x), width, top=x)


def add_sign_ambiguity() -> Exact:
    """Observe the square of a parameter, which leaves a mode on each side of 0."""
    mu = pm.Normal("mu", 1, 2)
    pm.Normal("current", mu**2, 0.1, observed=4.0)
    x, width = create_grid(-4, 4, 20_000)
    return integrate(stats.norm.logpdf(x, 1, 2) + stats.norm.logpdf(4, x**2, 0.1), width, mu=x)


def add_banana() -> Exact:
    """Observe a parabola in two parameters precisely."""
    x, y = pm.Normal("x", 0.3, 1), pm.Normal("y", 0, 3)
    pm.Normal("current", y - x**2, 0.05, observed=0.0)
    grid, width = create_grid(-7, 7, 10_000)
    log_density = stats.norm.logpdf(grid, 0.3) + stats.norm.logpdf(grid**2, 0, np.hypot(3, 0.05))
    return integrate(log_density, width, x=grid, y=grid**2 * 9 / (9 + 0.05**2))


def add_cauchy_conflict() -> Exact:
    """Oppose a Cauchy prior to one distant Cauchy observation."""
    mu = pm.Cauchy("mu", 0, 0.3)
    pm.Cauchy("current", mu, 1, observed=40.0)
    add_indicator("is_near_data", mu > 20)
    x, width = create_grid(-2000, 2000, 400_000)
    log_density = stats.cauchy.logpdf(x, 0, 0.3) + stats.cauchy.logpdf(40, x)
    return integrate(log_density, width, is_near_data=x > 20)


def add_rare_shifted_spike() -> Exact:
    """Give a spike of weight 0.05 to a log odds ratio, correlated with a vague control."""
    control = pm.Normal("control", 0, 10)
    effect = pm.NormalMixture("effect", [0.05, 0.95], [0.2, 0], sigma=[1e-4, 2])
    pm.Binomial("current", 80, logit_p=control + effect * np.arange(2), observed=[20, 27])
    (c, c_width), (e, e_width) = create_grid(-4, 2, 600), create_grid(-3, 4, 700)
    c, e, masses = c[:, None], np.r_[e, 0.2], np.r_[0.95 * stats.norm.pdf(e, 0, 2) * e_width, 0.05]
    log_density = stats.norm.logpdf(c, 0, 10) + stats.binom.logpmf(20, 80, special.expit(c))
    log_density = log_density + stats.binom.logpmf(27, 80, special.expit(c + e))
    return integrate(log_density, c_width * masses, effect=e, control=c)


def add_conflict_with_unknown_scale() -> Exact:
    """Let a Student t scale either stay small or grow to explain both studies."""
    current, historical = np.linspace(-1, 1, 16), np.linspace(11, 13, 8)
    mu, scale = pm.Normal("mu", 0, 20), pm.LogNormal("scale", 0, 1.5)
    pm.StudentT("current", nu=4, mu=mu, sigma=scale, observed=current)
    pm.StudentT("historical", nu=4, mu=mu, sigma=scale, observed=historical)
    (m, m_width), (s, s_width) = create_grid(-8, 16, 600), create_grid(-2.5, 3.5, 200)
    m = m[:, None]
    log_density = stats.norm.logpdf(m, 0, 20) + stats.norm.logpdf(s, 0, 1.5)
    for value, power in [*((x, 1) for x in current), *((x, A0) for x in historical)]:
        log_density += power * stats.t.logpdf(value, 4, m, np.exp(s))
    return integrate(log_density, m_width * s_width, mu=m, scale=np.exp(s))


def add_commensurate_prior() -> Exact:
    """Tie two means by a precision with a vague gamma prior."""
    past, precision = pm.Normal("past", 0, 10), pm.Gamma("precision", 0.1, 0.01)
    present = pm.Normal("present", past, precision**-0.5)
    pm.Normal("current", present, 0.2, observed=0.7)
    pm.Normal("historical", past, 0.1, observed=0.0)
    t, width = create_grid(-60, 10, 20_000)
    past_variance = 1 / (0.01 + A0 / 0.01)
    variance = past_variance + np.exp(-t)
    log_density = stats.gamma.logpdf(np.exp(t), 0.1, scale=100) + t
    log_density += stats.norm.logpdf(0.7, 0, np.sqrt(variance + 0.04))
    log_density += A0 * stats.norm.logpdf(0, 0, 0.1) + np.log(past_variance / 100) / 2
    return integrate(log_density, width, present=0.7 * variance / (variance + 0.04))


def add_two_study_meta_analysis() -> Exact:
    """Use a centered hierarchy of two studies, whose scale keeps its heavy tail."""
    effects, errors = np.array([1.0, 1.4]), np.array([0.3, 0.2])
    exact = add_normal_hierarchy(effects, errors, True)
    # The mean of tau converges too slowly for the quadrature's range.
    return exact._replace(means={name: exact.means[name] for name in ("mu", "first", "is_in_neck")})


def add_vague_gamma_priors() -> Exact:
    """Give Gamma(0.001, 0.001) priors to Poisson rates with 0 and 1 events."""
    rates = pm.Gamma("rates", 0.001, 0.001, shape=2)
    pm.Poisson("current", 50 * rates, observed=[0, 1])
    pm.Deterministic("second", rates[1])
    add_indicator("is_tiny", rates[0] < 1e-100)
    log_normalizer = stats.nbinom.logpmf([0, 1], 0.001, 0.001 / 50.001).sum()
    is_tiny = stats.gamma.cdf(1e-100, 0.001, scale=1 / 50.001)
    return Exact(log_normalizer, {"second": 1.001 / 50.001, "is_tiny": is_tiny})


def add_product_of_parameters() -> Exact:
    """Observe a product, which leaves two curved ridges."""
    a, b = pm.Normal("a", 0.5, 1), pm.Normal("b", 0, 1)
    pm.Normal("current", a * b, 0.05, observed=1.0)
    x, width = create_grid(-7, 8, 30_000)
    variance = x**2 + 0.05**2
    log_density = stats.norm.logpdf(x, 0.5) + stats.norm.logpdf(1, 0, np.sqrt(variance))
    return integrate(log_density, width, a=x, b=x / variance)


def add_latent_classes() -> Exact:
    """Give each of eight observations a binary class, with an unknown separation."""
    outcomes = np.array([-0.4, 0.1, 0.8, 1.3, 1.9, 2.6, 3.0, 3.3])
    classes, gap = pm.Bernoulli("classes", 0.5, shape=8), pm.Normal("gap", 0, 3)
    pm.Normal("current", gap * classes, 0.7, observed=outcomes)
    x, width = create_grid(-10, 10, 4000)
    likelihoods = (stats.norm.pdf(outcomes, 0, 0.7) + stats.norm.pdf(outcomes, x[:, None], 0.7)) / 2
    return integrate(stats.norm.logpdf(x, 0, 3) + np.log(likelihoods).sum(axis=1), width, gap=x)


def add_periodic_likelihood() -> Exact:
    """Observe a sine at two times, which leaves many modes of its frequency."""
    frequency, times = pm.Normal("frequency", 5, 3), np.array([1.0, 2.3])
    pm.Normal("current", pt.sin(frequency * times), 0.1, observed=[0.5, -0.2])
    x, width = create_grid(-15, 25, 100_000)
    log_likelihood = stats.norm.logpdf([0.5, -0.2], np.sin(x[:, None] * times), 0.1).sum(axis=1)
    return integrate(stats.norm.logpdf(x, 5, 3) + log_likelihood, width, frequency=x)


def add_order_constraint() -> Exact:
    """Constrain two means to an order that their data contradict."""
    means = pm.Normal("means", 0, 10, shape=2)
    pm.Potential("order", pm.math.switch(means[0] < means[1], 0, -np.inf))
    pm.Normal("current", means, 0.1, observed=[0.3, -0.3])
    pm.Deterministic("gap", means[1] - means[0])
    x, width = create_grid(0, 1, 20_000)
    log_density = stats.norm.logpdf(x, 0, 200**0.5) + stats.norm.logpdf(-0.6, x, 0.02**0.5)
    return integrate(log_density + stats.norm.logpdf(0, 0, 200.02**0.5) + np.log(2), width, gap=x)


def add_sparse_poisson_hierarchy() -> Exact:
    """Give seven sites a lognormal rate each. Four have no events."""
    counts = np.array([0, 0, 0, 0, 1, 3, 9])
    mu, tau = pm.Normal("mu", 0, 2), pm.Exponential("tau", 1)
    pm.Poisson("current", pt.exp(mu + tau * pm.Normal("offset", shape=7)), observed=counts)
    grids, widths = zip(
        *map(create_grid, (-10, 0, -7), (6, 14, 7), (64, 140, 700), strict=True), strict=True
    )
    m, t, z = np.ix_(*grids)
    log_density = stats.norm.logpdf(m, 0, 2) - t
    for count, site_count in zip(*np.unique_counts(counts), strict=True):
        log_terms = count * (m + t * z) - np.exp(m + t * z) + stats.norm.logpdf(z)
        log_marginal = special.logsumexp(log_terms, axis=2, b=widths[2], keepdims=True)
        log_density += site_count * (log_marginal - special.gammaln(count + 1))
    return integrate(log_density, widths[0] * widths[1], mu=m, tau=t)


def add_spikes_in_logistic_regression() -> Exact:
    """Give two nearly collinear log odds ratios a spike at 0 and a spike at 0.5 each."""
    design = np.array([[1, 0.8], [-1, -1.1], [2, 1.7], [0.5, 0.7]])
    events = np.array([21, 8, 27, 18])
    weights = np.array([0.4, 0.1, 0.5])
    slopes = pm.NormalMixture("slopes", weights, [0, 0.5, 0], sigma=[1e-4, 1e-4, 2], shape=2)
    pm.Binomial("current", 30, logit_p=design @ slopes, observed=events)
    pm.Deterministic("first", slopes[0])
    add_indicator("is_second_zero", abs(slopes[1]) < 1e-3)
    x, width = create_grid(-9, 9, 900)
    x, masses = np.r_[0, 0.5, x], np.r_[weights[:2], weights[2] * stats.norm.pdf(x, 0, 2) * width]
    log_density = sum(
        stats.binom.logpmf(count, 30, special.expit(a * x[:, None] + b * x))
        for (a, b), count in zip(design, events, strict=True)
    )
    # The slab's two cells beside 0 each have a twentieth of their width within 0.001 of it.
    is_zero = (x == 0) + (np.abs(np.abs(x) - width / 2) < 1e-9) * 1e-3 / width
    return integrate(
        log_density, np.outer(masses, masses), first=x[:, None], is_second_zero=is_zero
    )


def integrate_linear_coefficients(
    designs: FloatArray, prior_sds: FloatArray, outcomes: FloatArray, noise_sd: float
) -> tuple[FloatArray, FloatArray]:
    """Return the log marginal likelihoods and coefficient means of normal linear models."""
    cross_covariances = prior_sds[..., None] ** 2 * designs.mT
    covariances = designs @ cross_covariances + noise_sd**2 * np.eye(len(outcomes))
    solved = np.linalg.solve(covariances, outcomes)
    log_determinants = np.linalg.slogdet(2 * np.pi * covariances).logabsdet
    return -(solved @ outcomes + log_determinants) / 2, np.matvec(cross_covariances, solved)


def add_emax_without_plateau() -> Exact:
    """Fit an Emax curve to doses below its plateau, which leaves a long curved ridge."""
    doses, outcomes = np.array([0.0, 5, 10, 20, 40]), np.array([0.1, 0.6, 0.9, 2.1, 3.6])
    baseline, emax = pm.Normal("baseline", 0, 10), pm.Normal("emax", 0, 30)
    ed50 = pm.LogNormal("ed50", 3, 2)
    pm.Normal("current", baseline + emax * doses / (doses + ed50), 0.2, observed=outcomes)
    add_indicator("is_extrapolated", ed50 > np.exp(5))
    x, width = create_grid(-5, 13, 1800)
    designs = np.stack(np.broadcast_arrays(1.0, doses / (doses + np.exp(x)[:, None])), axis=-1)
    log_density, means = integrate_linear_coefficients(designs, np.array([10, 30]), outcomes, 0.2)
    log_density += stats.norm.logpdf(x, 3, 2)
    return integrate(
        log_density, width, baseline=means[:, 0], emax=means[:, 1], is_extrapolated=x > 5
    )


def add_horseshoe() -> Exact:
    """Give two correlated coefficients centered horseshoe priors."""
    design, outcomes = np.array([[3, 2.5], [1, 1.8], [-2, -1.5]]), np.array([3.4, 0.7, -2.6])
    slopes = pm.Normal("slopes", 0, pm.HalfCauchy("scales", 0.3, shape=2))
    pm.Normal("current", design @ slopes, observed=outcomes)
    pm.Deterministic("first", slopes[0])
    pm.Deterministic("second", slopes[1])
    x, width = create_grid(-16, 8, 240)
    scales = np.exp(np.stack(np.meshgrid(x, x), axis=-1))
    log_density, means = integrate_linear_coefficients(design, scales, outcomes, 1)
    log_density += (stats.halfcauchy.logpdf(scales, 0, 0.3) + np.log(scales)).sum(axis=-1)
    return integrate(log_density, width**2, first=means[..., 0], second=means[..., 1])


DEVELOPMENT_CASES: list[Callable[[], Exact]] = [
    add_spike_and_slab,
    add_spikes_in_regression,
    add_many_spikes,
    add_collinear_spikes,
    add_robust_mixture_prior,
    add_heavy_tailed_conflict,
    add_balanced_conflict,
    add_vague_beta_priors,
    add_unidentified_difference,
    add_separation,
    add_centered_funnel,
    add_noncentered_funnel,
    add_large_hierarchy,
    add_hierarchy_with_unknown_scales,
    add_binary_indicator,
    add_change_point,
    add_parameter_dependent_support,
    add_sign_ambiguity,
    add_banana,
    add_cauchy_conflict,
    add_order_constraint,
    add_periodic_likelihood,
]
# No part of the engine was changed in response to these.
HELD_OUT_CASES: list[Callable[[], Exact]] = [
    add_rare_shifted_spike,
    add_conflict_with_unknown_scale,
    add_commensurate_prior,
    add_two_study_meta_analysis,
    add_vague_gamma_priors,
    add_product_of_parameters,
    add_latent_classes,
    add_sparse_poisson_hierarchy,
    add_spikes_in_logistic_regression,
    add_emax_without_plateau,
    add_horseshoe,
]


def build_case(add_variables: Callable[[], Exact]) -> tuple[WeightedModel, ModelInputs, Exact]:
    """Return a case's weighted model, its one input and its exact values."""
    with pm.Model() as model:
        exact = add_variables()
    groups = {name: [name] * (name in model.named_vars) for name in ("historical", "current")}
    return get_weighted_model(model, groups), ModelInputs(np.array([[A0, 1.0]])), exact


def compute_z_scores(posterior: Posterior, exact: Exact) -> dict[str, float]:
    """Return each estimate's error in MCSEs, allowing 1e-4 for the error of the quadrature."""
    values = posterior.compute_variables(exact.means)
    estimates = {name: posterior.estimate_mean(value) for name, value in values.items()}
    estimates["log_normalizer"] = posterior.log_normalizer, posterior.log_normalizer_mcse
    expected = exact.means | {"log_normalizer": exact.log_normalizer}
    return {
        name: (value - expected[name]) / np.hypot(mcse, 1e-4)
        for name, (value, mcse) in estimates.items()
    }
