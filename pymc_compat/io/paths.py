"""Expand paths, directories and glob patterns to the files of one fit."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from pymc_compat._formatting import format_names
from pymc_compat._typing import FilePath
from pymc_compat.errors import InputError
from pymc_compat.io.coda import find_coda_chains
from pymc_compat.io.stores import detect_store_engine
from pymc_compat.io.weighted_chains import find_getdist_chains, find_ultranest_posterior

type Paths = FilePath | Iterable[FilePath]

# In order of precedence: samplers also write their console output to .log and .txt files.
_SUFFIX_GROUPS = (
    {".nc", ".zarr", ".csv", ".tsv", ".p"},
    {".parquet", ".feather", ".arrow", ".csv.gz"},
    {".log"},
    {".txt"},
)
# Hidden files, CmdStan's profile and diagnostic files, and Cobaya's optima.
_IGNORED_FILE = re.compile(
    r"\..*|(.*[-_])?(profile|diagnostic)([-_]\d+|-\d{12}-\d+-\w+)?\.csv|.*\.(minimum|bestfit)\.txt"
)


def find_files(paths: Paths) -> list[Path]:
    """List each file or store once. Expansions are in natural order: chain 2 before chain 10."""
    items = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not items or not all(isinstance(path, str | os.PathLike) and str(path) for path in items):
        raise InputError("Expected the path of a file or directory, a pattern, or a list of paths.")
    files = [file for path in items for file in _expand_path(path)]
    files = [chain for file in files for chain in _replace_by_chains(file, files)]
    return list({file.resolve(): file for file in files}.values())


def _expand_path(given_path: FilePath) -> list[Path]:
    path = Path(os.path.expanduser(given_path))  # noqa: PTH111 (pathlib raises for an unknown user)
    if not path.exists():
        matches = [Path(match) for match in glob.glob(str(path))]  # noqa: PTH207 (may be absolute)
        if not matches:
            raise InputError(f"Cannot read {path}: no such file or directory.")
        return sorted(matches, key=_make_natural_sort_key)
    if not path.is_dir() or detect_store_engine(path):
        return [path]
    if ultranest_files := find_ultranest_posterior(path):
        return ultranest_files
    candidates = [file for file in path.iterdir() if not _is_ignored(file)]
    if not any(_get_suffix(file) in _SUFFIX_GROUPS[0] for file in candidates):
        described_runs = {
            file.name: chains for file in candidates if (chains := _list_chains(file))
        }
        if len(described_runs) > 1:
            raise InputError(
                f"Cannot read {path}: it has several runs; "
                f"give one of {format_names(sorted(described_runs))}."
            )
        if described_runs:
            return next(iter(described_runs.values()))
    for suffix_group in _SUFFIX_GROUPS:
        files = [file for file in candidates if _get_suffix(file) in suffix_group]
        suffixes = sorted(set(map(_get_suffix, files)))
        if len(suffixes) > 1:
            raise InputError(
                f"Cannot read {path}: it has {format_names(suffixes)} files; "
                f"choose with a pattern such as '{path / ('*' + suffixes[0])}'."
            )
        if files:
            return sorted(files, key=_make_natural_sort_key)
    suffixes = [suffix for group in _SUFFIX_GROUPS for suffix in sorted(group)]
    raise InputError(
        f"Cannot read {path}: it has no {', '.join(suffixes)} files; "
        "give the path or a pattern of the files themselves."
    )


def _list_chains(path: Path) -> list[Path]:
    """Return the chain files whose columns `path` names, if it is such a file."""
    chains = find_coda_chains(path) or find_getdist_chains(path)
    # PolyChord saves its weighted rows a second time, resampled to equal weights.
    chains = [chain for chain in chains if not chain.stem.endswith("_equal_weights")] or chains
    return sorted(chains, key=_make_natural_sort_key)


def _replace_by_chains(path: Path, given_paths: list[Path]) -> list[Path]:
    """Replace a CODA index or .paramnames file by its chain files: those given, or else all."""
    chains = _list_chains(path)
    return [chain for chain in chains if chain in given_paths] or chains or [path]


def _is_ignored(path: Path) -> bool:
    single_path = re.fullmatch(r"(.+)_path_\d+\.csv", path.name)  # Of Stan's Pathfinder.
    has_combined_file = single_path and path.with_name(f"{single_path[1]}.csv").exists()
    return bool(has_combined_file or _IGNORED_FILE.fullmatch(path.name))


def _get_suffix(path: Path) -> str:
    return "".join(path.suffixes[-2:] if path.suffix == ".gz" else path.suffixes[-1:]).lower()


def _make_natural_sort_key(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))
