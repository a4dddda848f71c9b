"""Ready PyMC models. Each has an observed variable ``current``, and one per historical study."""

from pymc_compat.models.binary_outcome import logistic
from pymc_compat.models.dose_response.model import benchmark_dose
from pymc_compat.models.follow_up import FollowUp
from pymc_compat.models.hierarchy import meta_analysis
from pymc_compat.models.survival import cure_rate

__all__ = ["FollowUp", "benchmark_dose", "cure_rate", "logistic", "meta_analysis"]
