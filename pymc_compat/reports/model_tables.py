"""The tables that state a model's data sizes, priors and likelihoods."""

import pandas as pd

from pymc_compat.reports.section import ReportTable

_SIZE_MEANINGS = {
    "rows": "The rows of data. A row may be one subject or a group of them.",
    "trials": "The number of subjects with a binary outcome.",
    "events": "The number of them with the event.",
    "total_weight": "The sum of the row weights, before any discounting by a0.",
}


def build_model_tables(model_terms: pd.DataFrame, data_sizes: pd.DataFrame) -> list[ReportTable]:
    """Format the rows of `describe_model` and `describe_data`; omit a table that has none."""
    tables = []
    if not data_sizes.empty:
        sizes = data_sizes.set_index(["study", "variable"]).astype(float).dropna(axis=1, how="all")
        cells = sizes.map(lambda size: f"{size:,.1f}".removesuffix(".0").replace("nan", ""))
        tables.append(ReportTable("The data", cells, _SIZE_MEANINGS))
    if not model_terms.empty:
        tables.append(
            ReportTable("The model and its priors", model_terms.set_index("variable"), {})
        )
    return tables
