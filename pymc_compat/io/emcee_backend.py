"""Read the HDF5 files of emcee's ``HDFBackend``."""

from pathlib import Path

import h5py
import pandas as pd

from pymc_compat._formatting import format_names
from pymc_compat.errors import InputError
from pymc_compat.io.file_types import report_corruption
from pymc_compat.io.sampler_output import SamplerOutput

_RUN_ATTRIBUTES = {"nwalkers", "ndim", "iteration"}


def list_emcee_runs(path: Path) -> list[str]:
    """Return the groups of an HDF5 file that emcee wrote."""
    with report_corruption(), h5py.File(path) as file:
        return [name for name, group in file.items() if set(group.attrs) >= _RUN_ATTRIBUTES]


def read_emcee_run(path: Path) -> SamplerOutput:
    """Return one chain per walker. Parameters are var_0, var_1 and so on, as in ArviZ."""
    name, *other_names = list_emcee_runs(path)
    if other_names:
        raise InputError(
            f"it holds the emcee runs {format_names([name, *other_names])}; "
            "save each run to its own file"
        )
    with report_corruption(), h5py.File(path) as file:
        # The arrays are allocated for the requested steps, and are zero after the last one made.
        run = file[name]
        step_count = run.attrs["iteration"]
        positions, log_probabilities = run["chain"][:step_count], run["log_prob"][:step_count]
    if not step_count:
        raise InputError("it is an emcee run with no completed steps")
    chains = [
        pd.DataFrame(positions[:, walker])
        .add_prefix("var_")
        .assign(log_kernel=log_probabilities[:, walker])
        for walker in range(positions.shape[1])
    ]
    return SamplerOutput("trace", chains, [])
