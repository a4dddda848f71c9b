"""Parse the weighted rows of Cobaya, GetDist and nested samplers.

A column holds weights only beside the log density that the same sampler writes, or if it sums to
one. Any other column named ``weight`` is a parameter.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from pymc_compat.errors import InputError
from pymc_compat.io.chains import split_chains
from pymc_compat.io.columns import LOG_WEIGHT_COLUMN, describe_statistic_columns
from pymc_compat.io.sampler_output import SamplerOutput, StartKind


@dataclass(frozen=True)
class WeightConvention:
    """The columns of a sampler's weights and log density, and a pattern for its other records.

    A convention with no `density_column` applies only to weights that sum to one.
    """

    weight_column: str
    density_column: str | None
    record_pattern: str = ""
    is_log_weight: bool = False


_CONVENTIONS = {
    "Cobaya": WeightConvention("weight", "minuslogpost", r"(minuslogprior|chi2)(__.*)?"),
    "UltraNest": WeightConvention("weight", "logl"),
    "GetDist": WeightConvention("weight", "like"),
    "anesthetic": WeightConvention("weights", "logL", r"logL_birth|nlive|logP|chi2(__.*)?"),
    "dynesty": WeightConvention(
        "logwt", "logl", r"logvol|logz|logzerr|nlive|insert_order", is_log_weight=True
    ),
    **{
        name: WeightConvention(name, None, r"(?i)log_?l(ike(lihood)?)?", name.startswith("log"))
        for name in ("weight", "weights", "log_weight", "log_weights", "log_w")
    },
}
# The chain files of the GetDist layout, whose columns are named in <root>.paramnames.
_GETDIST_SUFFIX = r"([._]\d+|_equal_weights)?\.txt"
# The other tables of PolyChord, MultiNest and UltraNest: unweighted points, or the unit cube.
_NON_POSTERIOR_FILE = re.compile(
    r".*(dead-birth|_dead|phys_live(-birth)?|_post_untransformed)\.txt|(.*[-_])?ev\.dat"
    r"|.*live\.points"
)
# The rank correlation of the log density with the row number that marks nested sampling, whose
# rows are sorted by likelihood (heuristic).
_MIN_SORTED_CORRELATION = 0.8
# The lag-one autocorrelation of the weights that marks the same, without a log density (heuristic).
_MIN_SMOOTH_AUTOCORRELATION = 0.99
# Allows for weights that were rounded when saved.
_WEIGHT_SUM_TOLERANCE = 1e-4


def reject_non_posterior_file(path: Path) -> None:
    """Raise `InputError` for the files of a nested sampler that look like posterior draws."""
    if _NON_POSTERIOR_FILE.fullmatch(path.name):
        raise InputError(
            "it holds a nested sampler's working points, not posterior draws; "
            "give the run's <root>.txt or weighted_post.txt"
        )


def find_ultranest_posterior(directory: Path) -> list[Path]:
    """Return the weighted posterior in an UltraNest run or its ``chains``; otherwise no file."""
    candidates = (directory / parent / "weighted_post.txt" for parent in ("", "chains"))
    return [path for path in candidates if path.is_file()][:1]


def find_getdist_chains(names_path: Path) -> list[Path]:
    """Return the chain files of a ``.paramnames`` file; none if `names_path` is any other file."""
    if names_path.suffix != ".paramnames":
        return []
    pattern = re.compile(re.escape(names_path.stem) + _GETDIST_SUFFIX)
    return [path for path in names_path.parent.iterdir() if pattern.fullmatch(path.name)]


def parse_getdist(path: Path, rows: pd.DataFrame) -> SamplerOutput | None:
    """Return the chain in the headerless `rows` of `path`, or None if no file names its columns."""
    for names_path in sorted(path.parent.glob("*.paramnames"), key=lambda p: -len(p.name)):
        if path in find_getdist_chains(names_path):
            lines = names_path.read_text("utf-8-sig", "replace").splitlines()
            # A line is a name, with an asterisk if the parameter is derived, and a TeX label.
            names = [line.split()[0].removesuffix("*") for line in lines if line.strip()]
            if len(names) + 2 != rows.shape[1]:
                raise InputError(
                    f"it has {rows.shape[1] - 2} parameters, and {names_path.name} names "
                    f"{len(names)}; name each parameter there"
                )
            return parse_weighted_table(rows.set_axis(["weight", "minuslogpost", *names], axis=1))
    return None


def parse_weighted_table(frame: pd.DataFrame) -> SamplerOutput | None:
    """Return chains with a column of log weights, or None if no sampler's columns are present."""
    numeric_names = set(frame.select_dtypes("number").columns)
    for convention in _CONVENTIONS.values():
        if convention.weight_column in numeric_names and (
            convention.density_column in numeric_names
            or (convention.density_column is None and _has_normalized_weights(frame, convention))
        ):
            return _extract_chains(frame, convention)
    return None


def _has_normalized_weights(frame: pd.DataFrame, convention: WeightConvention) -> bool:
    values = frame[convention.weight_column].to_numpy(float, na_value=np.nan)
    with np.errstate(all="ignore"):
        weights = np.exp(values) if convention.is_log_weight else values
        return bool((weights >= 0).all() and abs(weights.sum() - 1) < _WEIGHT_SUM_TOLERANCE)


def _extract_chains(frame: pd.DataFrame, convention: WeightConvention) -> SamplerOutput:
    chains, notes = split_chains(frame)
    weight_column = convention.weight_column
    records = [convention.density_column] if convention.density_column else []
    records += [name for name in chains[0] if re.fullmatch(convention.record_pattern, name)]
    kind = _classify_rows(chains[0], weight_column, records)
    chains = [_assign_log_weights(chain, convention) for chain in chains]
    if kind == "importance":
        # Monte Carlo errors are estimated from batches of rows, which must not be sorted.
        chains = [chain.sample(frac=1, random_state=0) for chain in chains]
    elif kind == "trace" and "minuslogpost" in records and "log_kernel" not in frame:
        chains = [
            chain.assign(log_kernel=-_find_temperature(chain) * chain["minuslogpost"])
            for chain in chains
        ]
    notes += [f"Weighted the rows by {weight_column!r}.", *describe_statistic_columns(records)]
    return SamplerOutput(kind, chains, notes, [weight_column, *records])


def _classify_rows(chain: pd.DataFrame, weight_column: str, records: list[str]) -> StartKind:
    """Distinguish a Metropolis chain, whose weights count repeats, from nested sampling."""
    weights = chain[weight_column]
    if (weights % 1 == 0).all() and (weights > 1).any():
        return "trace"
    ranks = chain[records].assign(row=np.arange(len(chain))).corr("spearman")["row"]
    is_sorted = (ranks[records].abs() > _MIN_SORTED_CORRELATION).any()
    neighbors = pd.DataFrame({"weight": weights, "previous": weights.shift()})
    is_smooth = neighbors.corr().iloc[0, 1] > _MIN_SMOOTH_AUTOCORRELATION
    return "importance" if is_sorted or is_smooth else "generic"


def _assign_log_weights(chain: pd.DataFrame, convention: WeightConvention) -> pd.DataFrame:
    """Return the rows of positive weight, with their log weights unless the table has its own."""
    if LOG_WEIGHT_COLUMN in chain:
        return chain
    weights = chain[convention.weight_column]
    with np.errstate(all="ignore"):
        log_weights = weights if convention.is_log_weight else np.log(weights)
    if not np.isfinite(log_weights.max(skipna=False)):
        raise InputError(
            f"the weights in {convention.weight_column!r} must be finite, not negative and not all "
            "zero; rename the column if it is a parameter"
        )
    if (temperature := _find_temperature(chain)) != 1:
        log_weights = log_weights - (temperature - 1) * chain["minuslogpost"]
    return chain.assign(**{LOG_WEIGHT_COLUMN: log_weights})[np.isfinite(log_weights)]


def _find_temperature(chain: pd.DataFrame) -> float:
    """Return a Cobaya chain's temperature, which divides ``minuslogpost`` but not its terms."""
    if not {"minuslogpost", "minuslogprior", "chi2"} <= set(chain.columns):
        return 1.0
    ratios = (chain["minuslogprior"] + chain["chi2"] / 2) / chain["minuslogpost"]
    temperature = round(float(ratios.median()), 4)
    # The file is rounded, so the ratio is inexact in rows whose terms nearly cancel.
    is_constant = np.isclose(ratios, temperature, rtol=1e-3).mean() > 0.9
    return temperature if is_constant and temperature > 0 else 1.0
