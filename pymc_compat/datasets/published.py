"""Small tables of published counts."""

from typing import Literal

import pandas as pd

from pymc_compat._validation import validate_choice

_DOSE_STUDIES = {
    "ntp": {"dose": [0, 1.4, 7.1, 71], "events": [5, 1, 3, 12], "trials": [75, 49, 50, 49]},
    "kociba": {"dose": [0.0, 1, 10, 100], "events": [9, 3, 18, 34], "trials": [86, 50, 50, 48]},
}

# City, smoking, children without wheeze, children with it.
_SIX_CITIES = [
    (0, 0, 418, 127),
    (1, 0, 323, 106),
    (0, 1, 226, 72),
    (1, 1, 201, 83),
    (None, 0, 369, 86),
    (None, 1, 229, 75),
    (0, None, 19, 0),
    (1, None, 24, 10),
    (None, None, 18, 8),
]


def benchmark_dose(study: Literal["ntp", "kociba"] = "ntp") -> pd.DataFrame:
    """Return the liver tumours of female rats given the dioxin TCDD.

    Parameters
    ----------
    study : {"ntp", "kociba"}, default "ntp"
        The National Toxicology Program's study of 1982, or that of Kociba et al. of 1978.

    Returns
    -------
    DataFrame
        Per group, the ``dose`` in ng/kg/day, the rats with a tumour (``events``) and the rats
        examined (``trials``).

    References
    ----------
    Shi (2017), Table 3.2.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> pc.datasets.benchmark_dose("kociba")
        dose  events  trials
    0    0.0       9      86
    1    1.0       3      50
    2   10.0      18      50
    3  100.0      34      48
    """
    validate_choice("study", study, _DOSE_STUDIES)
    return pd.DataFrame(_DOSE_STUDIES[study])


def six_cities() -> pd.DataFrame:
    """Return the Six Cities counts of wheeze among 2,394 children.

    Returns
    -------
    DataFrame
        The ``count`` of children with each value of ``wheeze``, ``city`` (1 is the more
        polluted) and ``smoke_any`` (1 if the mother smokes). A missing covariate is NaN.

    References
    ----------
    Shi (2017), Table 4.2.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> int(pc.datasets.six_cities().dropna()["count"].sum())
    1556
    """
    rows = [
        (wheeze, city, smoke, counts[wheeze])
        for wheeze in (0, 1)
        for city, smoke, *counts in _SIX_CITIES
    ]
    return pd.DataFrame(rows, columns=["wheeze", "city", "smoke_any", "count"])
