"""Run case studies: ``python -m case_studies [NAME ...] [--out DIR] [--jobs N]``."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from case_studies.runner import capture_study

STUDIES = (
    "entropies",
    "coin_flips",
    "protosiphon",
    "distributions",
    "benchmark_dose",
    "power_prior",
    "six_cities",
    "melanoma",
    "hierarchical",
    "applications",
    "max_entropy",
    "trial_design",
    "sequential_design",
    "link_functions",
    "light_curves",
)
# Each process imports PyMC and compiles for itself, so more than four gain little.
DEFAULT_JOB_COUNT = min(os.process_cpu_count() or 1, 4)


def main() -> None:
    """Run the studies named on the command line, or all of them."""
    parser = argparse.ArgumentParser(prog="python -m case_studies")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(STUDIES)}")
    parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR")
    parser.add_argument(
        "--jobs", type=int, default=DEFAULT_JOB_COUNT, metavar="N", help="studies to run at once"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in STUDIES]:
        parser.error(f"no study named {', '.join(unknown)}; choose from {', '.join(STUDIES)}")
    if arguments.jobs < 1:
        parser.error(f"--jobs must be at least 1, not {arguments.jobs}")
    names = list(dict.fromkeys(arguments.names or STUDIES))
    with ProcessPoolExecutor(min(arguments.jobs, len(names))) as executor:
        texts = executor.map(partial(capture_study, output_directory=arguments.out), names)
        for number, name in enumerate(names, start=1):
            print(f"\n[{number}/{len(names)}] {name}", file=sys.stderr, flush=True)
            print(next(texts), end="", flush=True)


if __name__ == "__main__":
    main()
