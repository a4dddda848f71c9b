"""Section 2.5: FSAE of phylogenetic posteriors, from the values of their kernels alone."""

import math

import numpy as np
from scipy import stats

import pymc_compat as pc
from case_studies.entropies import compute_entropy_for_row
from case_studies.output import Output

ROWS = {
    "2.9": [f"k={k}" for k in (1, 2, 3, 5, -1, -2, -3, -5)],
    "2.10": [f"k1={k1},k2={k2}" for k1, k2 in [(1, 2), (5, 6), (9, 10), (13, 12)]],
}
N_EDGES = 9
# The prior of everything but the edge lengths is flat: 105 trees, 6 rates and 4 frequencies.
FLAT_PART = math.log(math.factorial(5) * math.factorial(3) / 105)
NOTES = {
    "frt": "does not reproduce",
    "sim": "does not reproduce; our own simulated alignment",
    "pri": "density of the edge lengths alone",
    "frt_jc": "Jukes-Cantor model; not printed",
}


def run(output: Output) -> None:
    """Compute Tables 2.9 and 2.10 and Figure 2.8 from our own MrBayes runs."""
    kernels = pc.datasets.protosiphon()
    kernels["pri"] -= FLAT_PART
    fits = {name: pc.Fit(None, log_kernel=kernels[name]) for name in kernels}
    edge = stats.expon(scale=0.1)
    for table, rows in ROWS.items():
        for row in rows:
            for name, fit in fits.items():
                normalizer = pc.Estimate(
                    kernels.attrs["log_normalizer"][name],
                    kernels.attrs["mcse_log_normalizer"][name],
                    "",
                )
                estimate = compute_entropy_for_row(fit, row, log_normalizer=normalizer)
                note = "; ".join(filter(None, [NOTES[name], estimate.diagnosis]))
                output.record(table, row, name, estimate.value, estimate.mcse, note)
            exact = N_EDGES * compute_entropy_for_row(edge, row).value
            output.record(table, row, "pri_exact", exact, note="nine exponential edge lengths")
    output.show_recorded("2.9", "Table 2.9, FSAE")
    output.show_recorded("2.10", "Table 2.10, GFSAE")

    limits = {name: pc.fsae(fit).usable_k for name, fit in fits.items()}
    output.show(
        "Orders that these draws support",
        "\n".join(f"{name}: {low:.2f} < k < {high:.2f}" for name, (low, high) in limits.items()),
    )
    output.show(
        "What reproduces",
        "pri does, at positive orders. frt and sim do not. No value exists at k <= -1,\n"
        "although the dissertation prints twelve.",
    )
    plot = pc.plot_entropy(
        fits, np.linspace(-0.9, 5, 60), kind="fsae", joint=True, visuals={"title": False}
    )
    output.save("figure_2_8", plot)
