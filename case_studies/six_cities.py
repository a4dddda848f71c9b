"""Section 4.3: what the children with an unknown city add to the Six Cities regression."""

from functools import partial

import pymc_compat as pc
from case_studies.missing_data import compare_cases
from case_studies.output import Output


def run(output: Output) -> None:
    """Compute Tables 4.3 and 4.4 and Figure 4.3 from the counts of Table 4.2."""
    # As in the dissertation, the 79 children whose mother's smoking is unknown are left out.
    counts = pc.datasets.six_cities().dropna(subset="smoke_any")
    compare_cases(
        output,
        partial(
            pc.models.logistic,
            counts,
            outcome="wheeze",
            covariates=["city", "smoke_any"],
            weights="count",
        ),
        tables=("4.3", "4.4"),
        columns={"Intercept": "beta0", "city": "beta1", "smoke_any": "beta2"},
        note="smoking is none or some here, but cigarettes per day in the printed fit",
        figure="figure_4_3",
        title="Six Cities: 1,556 complete cases and 2,315 in all",
        draws=10_000,
    )
    output.show(
        "Why beta2 differs",
        "The published counts give smoking only as none or some. Our beta2 is the effect of any\n"
        "smoking, and the printed one is per cigarette. That also moves beta0 a little.",
    )
