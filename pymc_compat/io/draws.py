"""Read the files of one fit into a DataTree."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import xarray as xr

from pymc_compat._formatting import format_names
from pymc_compat.errors import InputError
from pymc_compat.io.burn_in import (
    BURN_IN_OPTIONS,
    estimate_trace_burn_in,
    reject_initial_transient,
    resolve_burn_in_count,
    validate_burn_in,
)
from pymc_compat.io.chains import build_tree
from pymc_compat.io.coda import parse_coda
from pymc_compat.io.columns import LOG_WEIGHT_COLUMN, classify_column
from pymc_compat.io.emcee_backend import read_emcee_run
from pymc_compat.io.file_types import detect_file_type
from pymc_compat.io.frames import parse_generic_table
from pymc_compat.io.paths import Paths, find_files
from pymc_compat.io.phylogenetic_traces import parse_trace, reject_repeated_draws
from pymc_compat.io.sampler_output import SamplerOutput
from pymc_compat.io.stan_csv import parse_stan_csv
from pymc_compat.io.stores import (
    detect_store_engine,
    drop_burn_in,
    drop_unwritten_draws,
    join_stores,
    open_store,
)
from pymc_compat.io.table_layout import MissingHeaderError
from pymc_compat.io.tables import read_headerless_rows, read_table, validate_text_size
from pymc_compat.io.weighted_chains import parse_getdist, reject_non_posterior_file


def read_draws(path_or_paths: Paths, *, burn_in: float | None = None) -> xr.DataTree:
    """Read the draws of one fit from the files of a sampler, R or a spreadsheet.

    The format is detected from the content: netCDF or Zarr from ArviZ, Stan's CSV, CODA, emcee's
    HDF5, the weighted chains of Cobaya, GetDist and nested samplers, the traces of MrBayes, BEAST
    and RevBayes, posteriordb's JSON, or any table with a header and one row per draw. A table may
    be text, compressed text, Parquet, Feather or a workbook.

    Parameters
    ----------
    path_or_paths : str, path or list of them
        A file, a Zarr store, a directory of chain files or a glob pattern such as
        ``"fit-*.csv"``. Several files are the chains of one fit.
    burn_in : float or int, optional
        The fraction (below 1) or the number of saved draws to drop from the start of each chain.
        By default a chain of MrBayes, BEAST, RevBayes, emcee, Cobaya or GetDist loses its first
        quarter, or more if it converges later, and a generic table that starts with a clear
        transient is rejected. Stan's saved warm-up is always dropped, and `burn_in` counts from
        its end.

    Returns
    -------
    DataTree
        Parameters are in ``posterior``, with columns such as ``theta.1`` rebuilt into arrays
        that keep the file's indices. Sampler statistics are in ``sample_stats``, where a
        phylogenetic trace also has ``log_kernel``, its log likelihood plus log prior.
        ``attrs["notes"]`` lists what was dropped, and ``attrs["source_files"]`` the files read.

    Raises
    ------
    InputError
        If a file is missing, empty, truncated, ambiguous or a pickle, or exceeds the limits:
        8 GB of text for one fit, a million columns, or 1 TB of arrays in a store.

    Notes
    -----
    Nothing in a file is executed. A store with more than 64 MiB of arrays is read lazily.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import pymc_compat as pc
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "draws.csv")
    ...     _ = path.write_text("lp__;theta.1;theta.2\\n-3,1;0,5;1,5\\n-2,9;0,25;2,5\\n")
    ...     posterior = pc.read_draws(path).posterior
    >>> posterior["theta"].sel(theta_dim_0=2).values
    array([[1.5, 2.5]])
    """  # noqa: D301
    validate_burn_in(burn_in)
    files = find_files(path_or_paths)
    store_engines = {}
    for file in files:
        with label_errors(file):
            if engine := detect_store_engine(file):
                store_engines[file] = engine
    if len(store_engines) == len(files):
        tree, notes = _read_stores(store_engines, burn_in)
    elif store_engines:
        raise InputError(f"Cannot read {format_names(files, 3)}: give either stores or tables.")
    else:
        tree, notes = _read_chain_files(files, burn_in)
    tree.attrs |= {"source_files": [str(file) for file in files], "notes": notes}
    return tree


@contextmanager
def label_errors(*files: Path) -> Iterator[None]:
    """Prefix errors with the file names. The readers' messages are clauses about "it", the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot read {format_names(files, 3)}: {error}.") from None
    except OSError as error:
        raise InputError(
            f"Cannot read {format_names(files, 3)}: {error.strerror or error}."
        ) from None


def _read_stores(engines: dict[Path, str], burn_in: float | None) -> tuple[xr.DataTree, list[str]]:
    """Return the joined stores, and notes on what was dropped."""
    trees, notes = [], []
    for file, engine in engines.items():
        with label_errors(file):
            tree, store_notes = drop_unwritten_draws(open_store(file, engine))
        trees.append(tree)
        notes += store_notes
    with label_errors(*engines):
        tree = join_stores(trees)
        if not burn_in:
            return tree, notes
        tree, dropped_count = drop_burn_in(tree, burn_in)
    return tree, [*notes, _describe_burn_in([dropped_count])]


def _read_chain_files(files: list[Path], burn_in: float | None) -> tuple[xr.DataTree, list[str]]:
    """Return the joined chains of the files, and notes on what was dropped."""
    with label_errors(*files):
        validate_text_size(sum(file.stat().st_size for file in files))
    outputs: list[SamplerOutput] = []
    chains: list[pd.DataFrame] = []
    dropped_counts: list[int] = []
    for file in files:
        with label_errors(file):
            output = _parse_chain_file(file)
            outputs.append(output)
            if unshared := set(output.chains[0].columns) ^ set(outputs[0].chains[0].columns):
                raise InputError(
                    f"it and {files[0]} differ in the columns {format_names(sorted(unshared), 5)}; "
                    "give the chains of one fit"
                )
            if output.kind == "trace":
                reject_repeated_draws(output, outputs[:-1])
            counts = _choose_burn_in_counts(output, burn_in)
        chains += [chain.iloc[count:] for chain, count in zip(output.chains, counts, strict=True)]
        dropped_counts += counts
    if burn_in is None:
        with label_errors(*files):
            _reject_generic_transients(outputs)
    notes = list(dict.fromkeys(note for output in outputs for note in output.notes))
    if any(dropped_counts):
        notes.append(_describe_burn_in(dropped_counts))
    min_length, max_length = min(map(len, chains)), max(map(len, chains))
    is_weighted = LOG_WEIGHT_COLUMN in chains[0]
    if outputs[0].kind == "importance" and min_length < max_length:
        chains = [pd.concat(chains)]
    # These runs are stopped manually or by a criterion, so their lengths usually differ.
    elif (outputs[0].kind == "trace" or is_weighted) and max_length / 2 <= min_length < max_length:
        chains = [chain.iloc[-min_length:] for chain in chains]
        notes.append(f"The chains differ in length; kept the last {min_length:,} draws of each.")
    with label_errors(*files):
        return build_tree(chains, outputs[0].statistic_columns), notes


def _parse_chain_file(path: Path) -> SamplerOutput:
    """Try the parser of each sampler's format, which returns None for any other format."""
    if detect_file_type(path) == "hdf5":
        return read_emcee_run(path)
    reject_non_posterior_file(path)
    try:
        table = read_table(path)
    except MissingHeaderError:
        rows = read_headerless_rows(path)
        if rows is not None and (output := parse_coda(path, rows) or parse_getdist(path, rows)):
            return output
        raise
    return parse_stan_csv(table, path) or parse_trace(table) or parse_generic_table(table.frame)


def _choose_burn_in_counts(output: SamplerOutput, burn_in: float | None) -> list[int]:
    """Return the number of draws to drop from each chain."""
    if burn_in is not None:
        return [resolve_burn_in_count(burn_in, len(chain)) for chain in output.chains]
    if output.kind == "trace":
        return [estimate_trace_burn_in(chain) for chain in output.chains]
    if output.kind == "unknown_warmup":
        raise InputError(
            "it holds generated quantities, and its fitted_params file, which states how many rows "
            f"are warm-up, is not beside it; copy that file there, or set the number, or 0, "
            f"{BURN_IN_OPTIONS}"
        )
    return [0] * len(output.chains)


def _reject_generic_transients(outputs: list[SamplerOutput]) -> None:
    """Test the parameters of the tables whose sampler is unknown for an initial transient."""
    if generic := [output for output in outputs if output.kind == "generic"]:
        names = generic[0].chains[0].columns.difference(generic[0].statistic_columns, sort=False)
        parameters = [name for name in names if classify_column(name) == "posterior"]
        reject_initial_transient([[c[parameters] for c in output.chains] for output in generic])


def _describe_burn_in(counts: list[int]) -> str:
    minimum, maximum = min(counts), max(counts)
    count_text = f"{minimum:,}" if minimum == maximum else f"{minimum:,} to {maximum:,}"
    return f"Dropped the first {count_text} draws of each chain as burn-in."
