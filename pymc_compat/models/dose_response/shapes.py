"""The dichotomous dose-response shapes of the EPA's Benchmark Dose Software, each defined once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_compat._typing import FloatArray
from pymc_compat.models.dose_response.separation import Separation
from pymc_compat.models.dose_response.skew_t import add_skew_t
from pymc_compat.models.transforms import Asinh

type Parameters = Mapping[str, pt.TensorVariable]
# Adds a parameter to the model in context, given its name.
type PriorFactory = Callable[[str, PriorContext], pt.TensorVariable]


@dataclass(frozen=True)
class PriorContext:
    """What a parameter's prior depends on, and the `separation` that only its transform does."""

    max_dose: float
    # The parameters that precede it.
    parameters: Parameters
    separation: Separation | None


class Shape(Protocol):
    """A family of dose-response curves."""

    @property
    def priors(self) -> Mapping[str, PriorFactory]:
        """The default prior of each parameter. All scale with the highest dose."""

    def compute_log_odds(self, parameters: Parameters, doses: FloatArray) -> pt.TensorVariable:
        """Return the log odds of a response at each dose."""

    def compute_dose(self, parameters: Parameters, extra_risk: Any) -> pt.TensorVariable:
        """Return the dose with this extra risk in (0, 1); infinite if the curve never has it."""


@dataclass(frozen=True)
class LinkShape:
    """A response probability F(beta0 + beta1 dose), for a CDF F that is symmetric about 0.

    `scale` is the spread of F relative to the logistic distribution's.
    """

    to_log_odds: Callable[[Any], Any]
    from_log_odds: Callable[[Any], Any]
    scale: float

    @property
    def priors(self) -> Mapping[str, PriorFactory]:
        """Independent priors of the linear predictor at dose 0 and at the highest dose."""
        return {"beta0": self._add_intercept, "beta1": self._add_slope}

    def _add_intercept(self, name: str, context: PriorContext) -> pt.TensorVariable:
        transform = context.separation and context.separation.create_intercept_transform(self.scale)
        return pm.StudentT(name, nu=3, sigma=1.5 * self.scale, default_transform=transform)

    def _add_slope(self, name: str, context: PriorContext) -> pt.TensorVariable:
        max_dose, separation = context.max_dose, context.separation
        transform = separation and separation.create_slope_transform(self.scale, max_dose)
        # A prior that is symmetric about a slope of 0 favors flat curves, and the BMDL of a small
        # study then undercovers. The right tail is Cauchy, because the response can saturate at a
        # small fraction of the highest dose.
        return add_skew_t(
            name,
            a=2,
            b=0.5,
            mu=-context.parameters["beta0"] / max_dose,
            sigma=1.5 * self.scale / max_dose,
            transform=transform or Asinh(10 / max_dose),
        )

    def compute_log_odds(self, parameters: Parameters, doses: FloatArray) -> pt.TensorVariable:
        """Return the log odds of a response at each dose."""
        return self.to_log_odds(parameters["beta0"] + parameters["beta1"] * doses)

    def compute_dose(self, parameters: Parameters, extra_risk: Any) -> pt.TensorVariable:
        """Return the dose with this extra risk; infinite for a flat or falling curve."""
        intercept, slope = parameters["beta0"], parameters["beta1"]
        log_odds = pt.logaddexp(self.to_log_odds(intercept), pt.log(extra_risk))
        increase = self.from_log_odds(log_odds - pt.log1p(-extra_risk)) - intercept
        return pt.switch(slope > 0, increase / slope, np.inf)


@dataclass(frozen=True)
class BackgroundShape:
    """A response probability g + (1 - g) F(dose / scale), where F is the extra risk.

    Attributes
    ----------
    extra_priors : mapping
        The parameters of F.
    compute_log_survival : (parameters, dose / scale > 0) -> log(1 - F)
    invert : (parameters, F) -> dose / scale
    """

    extra_priors: Mapping[str, PriorFactory]
    compute_log_survival: Callable[[Parameters, Any], Any]
    invert: Callable[[Parameters, Any], Any]

    @property
    def priors(self) -> Mapping[str, PriorFactory]:
        """All such shapes share these priors, so that their marginal likelihoods are comparable."""
        return {"background": self._add_background, "scale": self._add_scale, **self.extra_priors}

    def _add_background(self, name: str, context: PriorContext) -> pt.TensorVariable:
        # `pm.LogitNormal` has no default transform.
        transform = pm.distributions.transforms.logodds
        if context.separation:
            transform = context.separation.create_background_transform()
        return pm.LogitNormal(name, -3.5, 2.5, default_transform=transform)

    def _add_scale(self, name: str, context: PriorContext) -> pt.TensorVariable:
        transform = pm.distributions.transforms.log
        if context.separation:
            has_power = not self.extra_priors.keys().isdisjoint(_POWER | _EXCESS_POWER)
            transform = context.separation.create_scale_transform(has_power=has_power)
        return pm.LogNormal(name, np.log(context.max_dose), 2, default_transform=transform)

    def compute_log_odds(self, parameters: Parameters, doses: FloatArray) -> pt.TensorVariable:
        """Return the log odds of a response at each dose."""
        # A dose of 0 is replaced before its logarithm is taken, so that gradients stay finite.
        relative_doses = np.where(doses > 0, doses, doses.max() or 1) / parameters["scale"]
        log_survival = (doses > 0) * self.compute_log_survival(parameters, relative_doses)
        log_no_response = pt.log1p(-parameters["background"]) + log_survival
        return pt.log1mexp(log_no_response) - log_no_response

    def compute_dose(self, parameters: Parameters, extra_risk: Any) -> pt.TensorVariable:
        """Return the dose with this extra risk."""
        return parameters["scale"] * self.invert(parameters, extra_risk)


def _compute_normal_log_survival(z: Any) -> Any:
    return pm.logcdf(pm.Normal.dist(), -z)


def _compute_normal_quantile(probability: Any) -> Any:
    return -np.sqrt(2) * pt.erfcinv(2 * probability)


def _compute_hill_log_survival(parameters: Parameters, x: Any) -> Any:
    log_odds, plateau = (1 + parameters["excess_power"]) * pt.log(x), parameters["plateau"]
    return pt.softplus(log_odds + pt.log1p(-plateau)) - pt.softplus(log_odds)


def _invert_hill(parameters: Parameters, risk: Any) -> Any:
    return (risk / pt.maximum(parameters["plateau"] - risk, 0)) ** (
        1 / (1 + parameters["excess_power"])
    )


def _invert_two_stage(parameters: Parameters, risk: Any) -> Any:
    hazard, linear = -pt.log1p(-risk), parameters["linear_fraction"]
    return 2 * hazard / (linear + pt.sqrt(linear**2 + 4 * (1 - linear) * hazard))


# The power lies between 0.3 and 4.6 with probability 0.95. This prior and the background's were
# chosen by simulation: with larger values the averaged BMDL undercovers if the truth is linear.
_POWER: dict[str, PriorFactory] = {"power": lambda name, _: pm.LogNormal(name, 0.15, 0.7)}
# The log-logistic and Hill shapes have a power of at least 1, as in the EPA's defaults. They are
# already concave at that bound.
_EXCESS_POWER: dict[str, PriorFactory] = {
    "excess_power": lambda name, _: pm.LogNormal(name, -1, 1.5)
}
# The logistic distribution is close to a normal with this SD.
_LOGISTIC_SD = 1.7

SHAPES: dict[str, Shape] = {
    "logistic": LinkShape(lambda z: z, lambda z: z, scale=1),
    "probit": LinkShape(
        lambda z: _compute_normal_log_survival(-z) - _compute_normal_log_survival(z),
        lambda log_odds: _compute_normal_quantile(pt.sigmoid(log_odds)),
        scale=1 / _LOGISTIC_SD,
    ),
    "log_logistic": BackgroundShape(
        _EXCESS_POWER,
        lambda p, x: -pt.softplus((1 + p["excess_power"]) * pt.log(x)),
        lambda p, risk: (risk / (1 - risk)) ** (1 / (1 + p["excess_power"])),
    ),
    "log_probit": BackgroundShape(
        _POWER,
        lambda p, x: _compute_normal_log_survival(p["power"] * pt.log(x) / _LOGISTIC_SD),
        lambda p, risk: pt.exp(_LOGISTIC_SD * _compute_normal_quantile(risk) / p["power"]),
    ),
    "weibull": BackgroundShape(
        _POWER,
        lambda p, x: -(x ** p["power"]),
        lambda p, risk: (-pt.log1p(-risk)) ** (1 / p["power"]),
    ),
    "gamma": BackgroundShape(
        _POWER,
        lambda p, x: pt.log(pt.maximum(pt.gammaincc(p["power"], p["power"] * x), 1e-300)),
        lambda p, risk: pt.gammaincinv(p["power"], risk) / p["power"],
    ),
    "quantal_linear": BackgroundShape({}, lambda _, x: -x, lambda _, risk: -pt.log1p(-risk)),
    "multistage": BackgroundShape(
        {"linear_fraction": lambda name, _: pm.Beta(name, 1, 1)},
        lambda p, x: -x * (p["linear_fraction"] + (1 - p["linear_fraction"]) * x),
        _invert_two_stage,
    ),
    "hill": BackgroundShape(
        {**_EXCESS_POWER, "plateau": lambda name, _: pm.Beta(name, 2, 1)},
        _compute_hill_log_survival,
        _invert_hill,
    ),
}
