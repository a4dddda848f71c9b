"""Section 2.4: how the entropies of a coin's bias change as flips accumulate."""

import pymc_compat as pc
from case_studies.entropies import compute_entropy_for_row, parse_distribution
from case_studies.output import Output

POSTERIORS = ["beta(1,1)", "beta(3,2)", "beta(7,5)", "beta(12,10)", "beta(28,24)", "beta(52,50)"]
PAIRS = [(1, 2), (1, 3), (1, 5), (2, 3), (2, 4), (2, 10)]
ORDERS = ["k=1", "k=2", "k=5", *(f"k1={k1},k2={k2}" for k1, k2 in PAIRS)]
STEPS = [("beta(1,1)", "beta(3,2)"), ("beta(3,2)", "beta(7,5)"), ("beta(1,1)", "beta(7,5)")]
DIVERGENCES = {"kl": "kl", "lindley": "lindley", "dd": "density_difference"}


def run(output: Output) -> None:
    """Reproduce Tables 2.7 and 2.8 and Figure 2.7."""
    posteriors = {name: parse_distribution(name) for name in POSTERIORS}
    for name, posterior in posteriors.items():
        output.record("2.7", "entropy", name, pc.entropy(posterior).value)
        for row in ORDERS:
            output.record("2.7", row, name, compute_entropy_for_row(posterior, row).value)
    output.show_recorded("2.7", "Table 2.7, entropies of the posteriors")

    for earlier, later in STEPS:
        column, before, after = f"{earlier}->{later}", posteriors[earlier], posteriors[later]
        for row, kind in DIVERGENCES.items():
            output.record("2.8", row, column, pc.divergence(before, after, kind).value)
        for row in ORDERS:
            increase = compute_entropy_for_row(after, row).value
            increase -= compute_entropy_for_row(before, row).value
            output.record("2.8", row, column, increase)
    output.show_recorded("2.8", "Table 2.8, from the earlier posterior to the later")

    first_three = {name: posteriors[name] for name in POSTERIORS[:3]}
    plot = pc.plot_densities(first_three, visuals={"title": False})
    plot.get_viz("plot").set_xlabel("probability of heads")
    output.save("figure_2_7", plot)
