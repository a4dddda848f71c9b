"""The fraction of observed information, in terms of Fisher information."""

from pymc_compat._validation import validate_number, validate_vector
from pymc_compat.design.evidence import EvidenceLike, evidence_function
from pymc_compat.errors import InputError


def fisher_fraction(observed: float, missing: float) -> float:
    """Return I_ob / (I_ob + I_mis), the observed fraction of the Fisher information.

    Parameters
    ----------
    observed, missing : float
        The Fisher information about one parameter in the data seen and in the data to come.

    Examples
    --------
    >>> fisher_fraction(3, 2)
    0.6
    """
    return no_evidence_fraction(observed, missing, "log")


def no_evidence_fraction(
    observed: float,
    missing: float,
    evidence: EvidenceLike = "posterior_prior_ratio",
    *,
    pi0: float = 0.5,
    rho: float = 0.0,
) -> float:
    """Approximate the fraction of observed test information when the evidence is weak.

    The approximation is I_ob / (I_ob + C·I_mis (1 - ρ) / (1 + ρ)), where C is the conversion
    number. It needs a narrow prior under H1, centred at θ1, and θ0 close to the estimate.

    Parameters
    ----------
    observed, missing : float
        The Fisher information about one parameter in the data seen and in the data to come.
    evidence : str or callable
        See `evidence_function`.
    pi0 : float
        The prior probability of H0.
    rho : float
        (θ1 - θ_MLE) / (θ0 - θ_MLE), between -1 and 1. Jones and Meng take it to be negligible.

    References
    ----------
    Jones and Meng (2015), Designing Test Information and Test Information in Design.

    Examples
    --------
    >>> no_evidence_fraction(3, 2, "posterior_prior_ratio", pi0=0.25)
    0.75
    """
    observed, missing = (
        float(validate_vector(value, name, 1, "parameter")[0])
        for value, name in ((observed, "observed"), (missing, "missing"))
    )
    if min(observed, missing) < 0 or observed == missing == 0:
        raise InputError(
            "observed and missing are Fisher information, so neither can be negative and one "
            f"must be positive, but they are {observed} and {missing}"
        )
    rho = validate_number(rho, "rho", -1, 1)
    rate = evidence_function(evidence, pi0).conversion_number * (1 - rho) / (1 + rho)
    return observed / (observed + rate * missing) if missing else 1.0
