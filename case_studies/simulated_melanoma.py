"""A simulated trial with the margins of Table 4.5 and the all-case coefficients of Table 4.6.

The dissertation does not give the hazard, the censoring, how the covariates relate or which are
missing together. Those are chosen here, and values are missing completely at random.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

COEFFICIENTS = {
    "Intercept": 0.131,
    "ifn": -0.205,
    "age": 0.097,
    "female": -0.145,
    "log_breslow": 0.026,
    "log_size": 0.101,
    "primary_type": -0.034,
}
COVARIATES = list(COEFFICIENTS)[1:]
N_PATIENTS, N_RELAPSES, N_INTERFERON, N_FEMALE = 427, 241, 215, 159
# These give 10, 80 and 47 missing values, 28.6% incomplete rows and 25.3% that lack one value.
MISSING = {
    ("log_breslow",): 5,
    ("log_size",): 67,
    ("primary_type",): 36,
    ("log_breslow", "log_size"): 3,
    ("log_breslow", "primary_type"): 1,
    ("log_size", "primary_type"): 9,
    ("log_breslow", "log_size", "primary_type"): 1,
}


def simulate_trial(random_seed: int = 0) -> pd.DataFrame:
    """Simulate the patients, with `failtime` in years and `relapse`."""
    rng = np.random.default_rng(random_seed)
    patient = np.arange(N_PATIENTS)
    age, breslow, noise = rng.standard_normal((3, N_PATIENTS))
    age = (age - age.mean()) / age.std(ddof=1)
    trial = pd.DataFrame(
        {
            "ifn": rng.permutation(patient < N_INTERFERON),
            "age": age,
            "female": rng.permutation(patient < N_FEMALE),
            "log_breslow": breslow,
            "log_size": 0.3 * breslow + np.sqrt(1 - 0.3**2) * noise,
            "primary_type": rng.random(N_PATIENTS) < expit(0.5 * breslow),
        },
        dtype=float,
    )
    intercept, *slopes = COEFFICIENTS.values()
    causes = rng.poisson(np.exp(intercept + trial.to_numpy() @ slopes))
    onset = np.where(causes > 0, rng.exponential(1.5, N_PATIENTS) / np.maximum(causes, 1), np.inf)
    # Entry is staggered, and the trial closes at its 241st relapse.
    entry = rng.uniform(0, 2, N_PATIENTS)
    close = np.sort(entry + onset)[N_RELAPSES - 1]
    if np.isinf(close):
        raise ValueError(f"Fewer than {N_RELAPSES} simulated patients ever relapse with this seed.")
    trial["failtime"] = np.minimum(onset, close - entry)
    trial["relapse"] = (entry + onset <= close).astype(int)
    trial["age"] = 47.9 + 13.2 * age

    groups = np.split(rng.permutation(patient), np.cumsum(list(MISSING.values())))
    for columns, rows in zip(MISSING, groups, strict=False):
        trial.loc[rows, list(columns)] = np.nan
    return trial
