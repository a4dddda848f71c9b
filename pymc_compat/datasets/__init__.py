"""Example data."""

from .ecog import melanoma
from .phylogeny import protosiphon
from .published import benchmark_dose, six_cities

__all__ = ["benchmark_dose", "melanoma", "protosiphon", "six_cities"]
