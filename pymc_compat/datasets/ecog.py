"""The ECOG melanoma trials, which are read from their original file and not redistributed."""

import os
from pathlib import Path
from typing import Literal

import pandas as pd
import pooch

from pymc_compat._typing import FilePath
from pymc_compat._validation import validate_choice
from pymc_compat.errors import InputError

FILE_NAME = "e1690.missing.dat"
URL = (
    "https://raw.githubusercontent.com/Philip-Cooney/PiecewiseChangepoint/"
    "3e0df6dbb78dcadce21d52c58f3bcd6be46d6009/"
    f"Files_Replicate_Analysis/Chapter%205%20Change-point%20Models/{FILE_NAME}"
)
SHA256 = "7cc7a75b4e9a218628422fc244e64c80939ae9b6c9ffa5c56867434c6e779e0e"

_COLUMNS = {
    "FAILTIME": "failtime",
    "FAILCENS": "relapse",
    "SURVTIME": "survtime",
    "SURVCENS": "death",
    "TRT": "ifn",
    "AGE": "age",
    "SEX": "female",
    "NODES1": "nodes",
    "PERFORM": "perform",
    "BRESLOW": "breslow",
}
_CODED_ONE_TWO = ["relapse", "death", "ifn", "female"]


def melanoma(
    trial: Literal["E1690", "E1684"] = "E1690", *, path: FilePath | None = None
) -> pd.DataFrame:
    """Return an ECOG trial of high-dose interferon against observation for melanoma.

    Parameters
    ----------
    trial : {"E1690", "E1684"}, default "E1690"
        E1690 has 427 patients, and the earlier E1684 has 286.
    path : path, optional
        The file ``e1690.missing.dat``, which holds both. By default it is
        ``melanoma/e1690.missing.dat`` in the directory that ``PYMC_COMPAT_DATA`` names. If it is
        absent, a pinned public copy is downloaded once, checked against its hash and cached.

    Returns
    -------
    DataFrame
        Years to relapse or censoring (``failtime``) and ``relapse``; years to death or censoring
        (``survtime``) and ``death``; ``ifn``, ``age``, ``female``, the ``nodes`` category,
        performance status (``perform``) and ``breslow`` depth in mm. Indicators are 0 or 1, and a
        missing value is NaN.

    References
    ----------
    The data accompany Ibrahim, Chen and Sinha (2001), *Bayesian Survival Analysis*.

    Examples
    --------
    .. code-block:: python

        current, historical = pc.datasets.melanoma("E1690"), pc.datasets.melanoma("E1684")
    """
    validate_choice("trial", trial, ("E1690", "E1684"))
    file = _locate_data_file() if path is None else Path(path)
    try:
        both_trials = pd.read_csv(
            file, sep=r"\s+", na_values=".", usecols=["STUDY", *_COLUMNS], dtype=float
        )
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file} as the original {FILE_NAME}: {error}") from error
    patients = both_trials.loc[both_trials["STUDY"] == int(trial[1:]), list(_COLUMNS)].rename(
        columns=_COLUMNS
    )
    patients[_CODED_ONE_TWO] -= 1
    return patients.reset_index(drop=True)


def _locate_data_file() -> Path:
    directory = os.environ.get("PYMC_COMPAT_DATA")
    if directory and (local_path := Path(directory, "melanoma", FILE_NAME)).is_file():
        return local_path
    try:
        return Path(pooch.retrieve(URL, SHA256, FILE_NAME, pooch.os_cache("pymc_compat")))
    except (OSError, ValueError) as error:
        problem = (
            "did not match its hash" if type(error) is ValueError else "could not be downloaded"
        )
        raise InputError(
            f"The melanoma data {problem}. Save {URL} as melanoma/{FILE_NAME} in a directory and "
            "set PYMC_COMPAT_DATA to that directory, or give the file as `path`."
        ) from error
