"""The inference engine on hard posteriors. `benchmarks.operating` times simulated trials."""

import time
from collections import Counter
from collections.abc import Callable

import numpy as np

from benchmarks import hard_posteriors
from pymc_compat.inference.engine import InferenceEngine

SEED_COUNT = 8


def format_accuracy_row(add_variables: Callable[[], hard_posteriors.Exact], seed_count: int) -> str:
    """Fit one hard posterior under many seeds, at the lowest precision and at that of `sample`."""
    model, inputs, exact = hard_posteriors.build_case(add_variables)
    z_scores, methods, seconds = [], Counter[str](), []
    for seed in range(seed_count):
        engine, min_ess = InferenceEngine(model, inputs, seed), (128, 6000)[seed % 2]
        start = time.process_time()
        (posterior,) = engine.fit(inputs, seed, min_ess=min_ess)
        seconds.append(time.process_time() - start)
        methods[posterior.method] += 1
        if not posterior.failed:
            z_scores += hard_posteriors.compute_z_scores(posterior, exact).values()
    errors = np.abs(z_scores)
    name = add_variables.__name__.removeprefix("add_").replace("_", " ").capitalize()
    return (
        f"| {name} | {methods.most_common(1)[0][0]} | {np.median(seconds):.2f} | "
        f"{methods['none']} | {np.sqrt(np.mean(errors**2)):.2f} | {errors.max():.1f} | "
        f"{np.sum(~(errors <= 4))} of {len(errors)} |"
    )


def main() -> None:
    """Print the tables."""
    print("## Inference engine")
    for title, cases in (
        ("Posterior used in development", hard_posteriors.DEVELOPMENT_CASES),
        ("Posterior held out", hard_posteriors.HELD_OUT_CASES),
    ):
        print(
            f"\n| {title}, {SEED_COUNT} seeds | Usual method | CPU seconds | Failed fits | "
            "RMS error, MCSEs | Largest | Beyond 4 MCSE |\n" + "|---" * 7 + "|"
        )
        for case in cases:
            print(format_accuracy_row(case, SEED_COUNT), flush=True)


if __name__ == "__main__":
    main()
