"""Test information: choose the experiment that best separates two hypotheses.

After D. Jones and X.-L. Meng (2015), *Designing Test Information and Test Information in Design*.
"""

from pymc_compat.design.curves.hypotheses import GaussianProcessHypotheses
from pymc_compat.design.curves.prior import CurvePrior
from pymc_compat.design.evidence import Evidence, evidence_function
from pymc_compat.design.fractions import fisher_fraction, no_evidence_fraction
from pymc_compat.design.hypotheses import Hypotheses
from pymc_compat.design.linear.hypotheses import LinearHypotheses
from pymc_compat.design.models.hypotheses import ModelHypotheses
from pymc_compat.design.search import Design, optimize

__all__ = [
    "CurvePrior",
    "Design",
    "Evidence",
    "GaussianProcessHypotheses",
    "Hypotheses",
    "LinearHypotheses",
    "ModelHypotheses",
    "evidence_function",
    "fisher_fraction",
    "no_evidence_fraction",
    "optimize",
]
