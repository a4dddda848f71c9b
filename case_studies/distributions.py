"""Sections 3.3 and 3.6: the compatibility of known distributions, computed exactly."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from scipy import optimize, special, stats

import pymc_compat as pc
from case_studies.output import Output

STANDARD = stats.norm(0, 1)
# Table 3.1: the reference's SD, the other's mean, and the p1 at which M is 100.
BLOCKS = [(1, 1, 0.598), (1, 3, 0.907), (2, 1, 0.444)]
# The key of each distribution in published.csv, its name in a legend, and the distribution.
SHIFTED = {
    "normal(0,1)|normal(0.1,1)": ("N(0.1, 1)", stats.norm(0.1, 1)),
    "normal(0,1)|normal(4,1)": ("N(4, 1)", stats.norm(4, 1)),
}
NORMALS = {
    "D1|D2": ("N(0, variance 10)", stats.norm(0, np.sqrt(10))),
    "D1|D3": ("N(2, 1)", stats.norm(2, 1)),
}
FAMILIES = {
    "D1|D4": ("N(0, variance 4)", stats.norm(0, 2)),
    "D1|D5": ("Cauchy", stats.cauchy()),
    "D1|D6": ("t(20)", stats.t(20)),
    "D1|D7": ("gamma(10, scale 0.2)", stats.gamma(10, scale=0.2)),
}


def run(output: Output) -> None:
    """Reproduce Table 3.1, Remarks 3.3.4 and 3.3.5, both examples and Figures 3.1 to 3.5."""
    plot_cell_entropy(output)
    record_two_cell_table(output)
    record_unequal_cell_example(output)

    fits = compare_with_standard_normal(output, "remark3.3.5", "Remark 3.3.5", SHIFTED)
    output.save(
        "figure_3_3",
        pc.plot_cells(fits, n_cells=[2, 4, 6, 10, *range(20, 101, 10)], visuals={"title": False}),
    )

    fits = compare_with_standard_normal(output, "example3.6.1", "Example 3.6.1", NORMALS)
    plot = pc.plot_densities(fits, visuals={"title": False})
    for name, fit in fits.items():
        (region,) = pc.hpd_partition(fit, n_cells=2).regions.itertuples()
        ends = np.array([region.lower, region.upper])
        color = plot.get_viz("dist", model=name).get_color()
        plot.get_viz("plot").vlines(ends, 0, fit.pdf(ends), color, "dashed", linewidth=0.9)
    output.save("figure_3_4a", plot)
    output.save("figure_3_4b", pc.plot_cells(fits, visuals={"title": False}))

    fits = compare_with_standard_normal(output, "example3.6.2", "Example 3.6.2", FAMILIES)
    plot = pc.plot_densities(fits, visuals={"title": False})
    plot.get_viz("plot").set_xlim(-6, 6)
    output.save("figure_3_5a", plot)
    output.save("figure_3_5b", pc.plot_cells(fits, visuals={"title": False}))


def plot_cell_entropy(output: Output) -> None:
    """Draw the entropy of two and of three cell probabilities."""
    p = np.linspace(0, 1, 201)
    figure, axes = plt.subplots(figsize=(4.5, 3.2))
    axes.plot(p, special.entr(p) + special.entr(1 - p), color="#0072B2")
    axes.set(xlabel="$p_1$", ylabel="$H_2(p)$")
    output.save("figure_3_1", figure)

    p1, p2 = (axis.ravel() for axis in np.meshgrid(p[::2], p[::2]))
    p1, p2 = p1[p1 + p2 < 1.001], p2[p1 + p2 < 1.001]
    entropy = special.entr([p1, p2, np.maximum(1 - p1 - p2, 0)]).sum(axis=0)
    figure, axes = plt.subplots(figsize=(4.5, 3.6))
    figure.colorbar(axes.tricontourf(p1, p2, entropy, 11, cmap="cividis"), label="$H_3(p)$")
    axes.plot(1 / 3, 1 / 3, "k+")
    axes.set(xlabel="$p_1$", ylabel="$p_2$", aspect="equal")
    output.save("figure_3_2", figure)


def compute_two_cell_compatibility(reference: Any, other: Any, p1: float) -> tuple[float, float]:
    """Return the other's mass in the reference's HPD region of probability `p1`, and M."""
    probs = [p1, 1 - p1]
    inside = pc.hpd_partition(reference, probs=probs).probabilities(other)[0]
    return inside, pc.compatibility(reference, other, probs=probs, directed=True).value


def record_two_cell_table(output: Output) -> None:
    """Reproduce Table 3.1."""
    for sd, mean, indistinguishable_p1 in BLOCKS:
        for p1 in (0.1, 0.3, 0.5, 0.7, 0.9, indistinguishable_p1):
            row = f"mu1=0,mu2={mean},sd1={sd},sd2=1,p1={p1}"
            inside, compat = compute_two_cell_compatibility(
                stats.norm(0, sd), stats.norm(mean, 1), p1
            )
            output.record("3.1", row, "p21", inside)
            output.record("3.1", row, "M", compat, note="printed as 100 - M")
    output.show_recorded("3.1", "Table 3.1, whose last column was printed as 100 - M")


def record_unequal_cell_example(output: Output) -> None:
    """Find the unequal cells under which N(1, 1) is indistinguishable from N(0, 1)."""
    other, column = stats.norm(1, 1), "normal(0,1)|normal(1,1)"
    root = optimize.brentq(
        lambda p1: compute_two_cell_compatibility(STANDARD, other, p1)[0] - (1 - p1),
        0.5,
        0.7,
        xtol=1e-9,
    )
    # The remark's later values use the root rounded to four decimals.
    inside, compat = compute_two_cell_compatibility(STANDARD, other, round(root, 4))
    output.record("remark3.3.4", "p1", column, root)
    output.record("remark3.3.4", "p21", column, inside)
    output.record("remark3.3.4", "M", column, compat, note="printed as 100 - M")
    output.show_recorded("remark3.3.4", "Remark 3.3.4, where M was printed as 100 - M")


def compare_with_standard_normal(
    output: Output, table: str, title: str, others: dict[str, tuple[str, Any]]
) -> dict[str, Any]:
    """Record M of each distribution with N(0, 1), and return them all by name."""
    for column, (_, other) in others.items():
        for n_cells in (2, 4, 6, 10):
            compat = pc.compatibility(STANDARD, other, n_cells=n_cells)
            output.record(table, f"K={n_cells}", column, compat.value)
    names = ", ".join(name for name, _ in others.values())
    output.show_recorded(table, f"{title}, M of N(0, 1) with {names}")
    return {"N(0, 1)": STANDARD, **dict(others.values())}
