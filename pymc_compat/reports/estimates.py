"""Cells of posterior means, SDs and intervals, which the reports on borrowing share."""

import math

import pandas as pd

from pymc_compat._formatting import format_table
from pymc_compat.borrowing.decisions import Criterion

CI_PROB = 0.95
INTERVAL = "95% interval"
BOUND_COLUMNS = ["eti95_lb", "eti95_ub"]
ESTIMATE_MEANINGS = {
    "mean": "The posterior mean.",
    "sd": "The posterior standard deviation.",
    INTERVAL: "The equal-tailed posterior interval.",
}


def format_estimates(rows: pd.DataFrame) -> pd.DataFrame:
    """Format the columns ``mean``, ``sd`` and `BOUND_COLUMNS`."""
    cells = format_table(rows, {"mean": ".3g", "sd": ".3g"})
    return cells.assign(**{INTERVAL: [format_interval(row) for _, row in rows.iterrows()]})


def format_interval(row: pd.Series) -> str:
    """Write both bounds to the second significant digit of the SD."""
    if not 0 < row["sd"] < math.inf:
        return "" if math.isnan(row["sd"]) else "{:.3g} to {:.3g}".format(*row[BOUND_COLUMNS])
    decimals = 1 - math.floor(math.log10(row["sd"]))
    return " to ".join(f"{round(row[column], decimals) + 0.0:.12g}" for column in BOUND_COLUMNS)


def describe_criterion(criterion: Criterion) -> str:
    """Return the meaning of the column of a criterion's probability."""
    return (
        "The posterior probability, with its Monte Carlo error. The decision requires "
        f"{'at least' if criterion.is_inclusive else 'more than'} {criterion.level:g}."
    )
