"""Section 3.7: whether two studies of liver tumours in rats fed TCDD agree and can be pooled."""

from functools import partial
from typing import Any

import arviz as az
import pandas as pd
import pymc as pm

import pymc_compat as pc
from case_studies.output import Output

BLUE, VERMILION = "#0072B2", "#D55E00"
COEFFICIENTS = ["beta0", "beta1"]
# The dissertation's priors are N(0, 100²).
build_model = partial(pc.models.benchmark_dose, prior_sd=100)
LABELLER = az.labels.MapLabeller({"beta0": r"intercept $\beta_0$", "beta1": r"slope $\beta_1$"})


def run(output: Output) -> None:
    """Fit both studies apart and together; reproduce Tables 3.2 and 3.3 and Figure 3.6."""
    current, historical = (pc.datasets.benchmark_dose(name) for name in ("ntp", "kociba"))
    models = {
        "NTP": build_model(current),
        "Kociba": build_model(historical),
        "pooled": build_model(current, historical),
        "slope pooled": build_model(current, historical, shared="beta1"),
    }
    fits = {
        name: pc.Fit(pm.sample(5000, chains=4, model=model, random_seed=seed, quiet=True), model)
        for seed, (name, model) in enumerate(models.items())
    }
    ntp, kociba, pooled, slope_pooled = fits.values()

    table = pc.summary(ntp, kociba, pooled=pooled)
    output.show("NTP against Kociba, and the gain from pooling them", table)
    output.show("The gain from pooling the slope alone", pc.summary(ntp, pooled=slope_pooled))
    output.show(
        "Benchmark dose at 10% extra risk, ng/kg/day: median (BMD) and 5% quantile (BMDL)",
        record_benchmark_doses(output, fits).to_string(float_format="{:.1f}".format),
    )
    record_moments(output, {"kociba": kociba, "ntp": ntp})
    record_compatibility(output, ntp, kociba)

    studies = {"NTP": ntp, "Kociba": kociba}
    options: dict[str, Any] = {"var_names": COEFFICIENTS, "labeller": LABELLER}
    swapped = {"Kociba": kociba, "NTP": ntp}
    output.save("figure_3_6a", pc.plot_joint(swapped, color=[VERMILION, BLUE], **options))
    output.save("figure_3_6b", pc.plot_joint(studies, **options))
    output.save("figure_3_6cd", pc.plot_densities(studies, **options))
    output.save("partition", pc.plot_partition(studies, **options))
    output.save("summary", pc.plot_summary(table))


def record_benchmark_doses(output: Output, fits: dict[str, pc.Fit]) -> pd.DataFrame:
    """Record and return each fit's benchmark dose and its lower limit."""
    doses = pd.DataFrame(index=list(fits), dtype=float)
    for name, fit in fits.items():
        draws = fit.data.posterior["bmd"]
        for column, prob in {"BMD": 0.5, "BMDL": 0.05}.items():
            doses.loc[name, column] = dose = draws.quantile(prob).item()
            mcse = az.mcse(draws, method="quantile", prob=prob).item()
            output.record("benchmark dose", name, column, dose, mcse, "ng/kg/day")
    return doses


def record_moments(output: Output, fits: dict[str, pc.Fit]) -> None:
    """Reproduce Table 3.2."""
    for study, fit in fits.items():
        moments = az.summary(fit.data, var_names=COEFFICIENTS, round_to="none")
        for stat in ("mean", "sd"):
            for name, row in moments.iterrows():
                key = f"study={study},stat={stat}"
                output.record("3.2", key, name, row[stat], row[f"mcse_{stat}"])
    output.show_recorded("3.2", "Table 3.2, posterior means and SDs")


def record_compatibility(output: Output, ntp: pc.Fit, kociba: pc.Fit) -> None:
    """Reproduce Table 3.3. The models' kernels rank the points of the joint column."""
    for n_cells in (2, 4, 6):
        joint = pc.compatibility(ntp, kociba, n_cells=n_cells, joint=True)
        output.record("3.3", f"K={n_cells}", "joint", joint.value, joint.mcse)
        marginal = pc.compatibility(ntp, kociba, n_cells=n_cells)
        for name in COEFFICIENTS:
            output.record("3.3", f"K={n_cells}", name, marginal.value[name], marginal.mcse[name])
    output.show_recorded("3.3", "Table 3.3, compatibility in percent")
