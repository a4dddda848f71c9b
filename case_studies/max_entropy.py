"""Section 5.5: priors of maximum GFSAE. The dissertation proposes them without an example."""

import pymc_compat as pc
from case_studies.output import Output

ORDERS = [(1, 0), (1, -0.5), (0, -0.5)]


def run(output: Output) -> None:
    """Compare the maximizers for a log odds ratio of mean 0 and SD 1."""
    priors = {
        f"k1={k1},k2={k2}": pc.find_max_entropy_prior(mean=0, sd=1, k1=k1, k2=k2)
        for k1, k2 in ORDERS
    }
    for row, prior in priors.items():
        output.record("section5.5", row, "P(|x| > 4)", 2 * prior.sf(4))
        for k1, k2 in ORDERS:
            output.record("section5.5", row, f"GFSAE({k1}, {k2})", pc.gfsae(prior, k1, k2).value)
    output.show_recorded(
        "section5.5", "Priors of mean 0 and SD 1, by the orders that they maximize"
    )
    plot = pc.plot_densities(priors, visuals={"title": False})
    plot.get_viz("plot").set_xlim(-5, 5)
    output.save("densities", plot)
