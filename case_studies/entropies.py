"""Sections 2.1 and 2.2: FSAE and GFSAE of the normal, gamma and beta distributions, exactly."""

import re
from typing import Any

import numpy as np
from scipy import special, stats

import pymc_compat as pc
from case_studies.output import Output, load_published_values

FAMILIES = {
    "normal": stats.norm,
    "gamma": lambda shape, scale: stats.gamma(shape, scale=scale),
    "beta": stats.beta,
}
TABLES = {
    "2.1": "FSAE of a normal",
    "2.2": "FSAE of gamma(shape, scale)",
    "2.3": "FSAE of beta distributions",
    "2.4": "GFSAE of normal(mean, SD)",
    "2.5": "GFSAE of gamma(shape, scale)",
    "2.6": "GFSAE of beta distributions",
}


def parse_numbers(key: str) -> list[float]:
    """Read the numbers in a key such as "beta(3,2)" or "k1=1,k2=2"."""
    return [float(number) for number in re.findall(r"(?<=[=(,])-?[\d.]+", key)]


def parse_distribution(key: str) -> Any:
    """Return the distribution that a key such as "beta(3,2)" names."""
    return FAMILIES[key.partition("(")[0]](*parse_numbers(key))


def compute_entropy_for_row(data: Any, row: str, **options: Any) -> pc.EntropyEstimate:
    """Return FSAE for a row such as "k=1", and GFSAE for one such as "k1=1,k2=2"."""
    orders = parse_numbers(row)
    return pc.gfsae(data, orders[0], orders[-1], **options)


def run(output: Output) -> None:
    """Reproduce Tables 2.1 to 2.6, Figures 2.1 to 2.6 and Remark 2.1.8."""
    for table, title in TABLES.items():
        cells = sorted(
            load_published_values().loc[table].index, key=lambda cell: parse_numbers(cell[0])
        )
        for row, column in cells:
            estimate = compute_entropy_for_row(parse_distribution(column), row)
            output.record(table, row, column, estimate.value, note=estimate.diagnosis)
        output.show_recorded(table, f"Table {table}, {title}")

        fits = {column: parse_distribution(column) for _, column in cells}
        if title.startswith("FSAE"):
            plot = pc.plot_entropy(fits, np.linspace(-0.95, 3, 160), kind="fsae")
        else:
            fits |= {"beta(0.8,2)": stats.beta(0.8, 2)} if table == "2.6" else {}
            plot = pc.plot_entropy(fits, np.linspace(0, 3, 61), kind="gfsae", k1=[1, 2, 3])
        output.save(f"figure_{table.replace('.', '_')}", plot)
    record_arcsine_example(output)


def record_arcsine_example(output: Output) -> None:
    """Show a density with a negative Shannon entropy, no average entropy, and yet an FSAE."""
    table, column = "remark2.1.8", "beta(0.5,0.5)"
    beta = parse_distribution(column)
    output.record(table, "entropy", column, pc.entropy(beta).value)
    orders = np.array([-0.5, 0.25, 0.5])
    values = pc.fsae(beta, orders).value.to_numpy()
    # The remark writes FSAE as log B((1 - k)/2, (1 - k)/2) - constant - slope k.
    slope, constant = np.polyfit(orders, special.betaln(*[(1 - orders) / 2] * 2) - values, 1)
    output.record(table, "constant", column, constant)
    output.record(table, "slope", column, slope)
    for k, value in zip(orders, values, strict=True):
        output.record(table, f"k={k:g}", column, value)
    average = pc.entropy(beta, "kittaneh")
    output.record(table, "k=1", column, average.value, note=average.diagnosis)
    output.show_recorded(table, "Remark 2.1.8")
