"""Sample a model, and save a figure that says what its data are."""

from collections.abc import Callable
from typing import Any

import pymc as pm
import xarray as xr

import pymc_compat as pc
from case_studies.output import Output

MEASURES: dict[str, Callable[..., pc.Estimate]] = {"M": pc.compatibility, "I": pc.information_gain}


def sample_model(model: pm.Model, random_seed: int, draws: int = 10_000) -> xr.DataTree:
    """Sample four chains quietly."""
    tree: xr.DataTree = pm.sample(draws, model=model, chains=4, random_seed=random_seed, quiet=True)
    return tree


def save_with_caption(output: Output, name: str, plot: Any, caption: str) -> None:
    """Save a plot with a line under it that says what its data are."""
    plot.viz["figure"].item().supxlabel(caption)
    output.save(name, plot)
