"""Log kernel values from MrBayes runs on the rbcL gene of Protosiphon."""

from importlib import resources

import pandas as pd

# Two stepping-stone runs each, as their mean and half their difference.
_LOG_NORMALIZERS = {
    "frt": (-2680.95, 1.55),
    "sim": (-27827.74, 0.22),
    "pri": (0.0, 0.0),
    "frt_jc": (-2776.75, 0.25),
}


def protosiphon() -> pd.DataFrame:
    """Return the log posterior kernel of four phylogenetic analyses of six green algae.

    The runs were made for this package with MrBayes 3.2.7a, after the description in Shi (2017),
    whose own runs are not public. Edge lengths have exponential priors of mean 0.1. Each column
    has two runs of a million generations, without the first quarter and thinned to every 400th.

    Returns
    -------
    DataFrame
        Indexed by chain and draw, with the log likelihood plus log prior of

        - ``frt``: the rbcL alignment of Lewis and Trainor (2012), under GTR with invariant sites;
        - ``sim``: a simulated alignment with 19,995 of 20,000 sites constant, under that model;
        - ``pri``: that model's prior;
        - ``frt_jc``: the rbcL alignment under the Jukes-Cantor model.

        ``attrs["log_normalizer"]`` and ``attrs["mcse_log_normalizer"]`` hold, by column, the
        stepping-stone estimate of the kernel's log integral and its error.

    References
    ----------
    Lewis, L. A. and Trainor, F. R. (2012). *Phycologia* 51, 662.

    Shi (2017), section 2.5.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> kernels = pc.datasets.protosiphon()
    >>> round(pc.fsae(pc.Fit(None, log_kernel=kernels["frt_jc"])).value, 1)
    1.9
    """
    with resources.files(__package__).joinpath("protosiphon.csv").open() as file:
        kernels = pd.read_csv(file, index_col=["chain", "draw"])
    for index, key in enumerate(("log_normalizer", "mcse_log_normalizer")):
        kernels.attrs[key] = {name: pair[index] for name, pair in _LOG_NORMALIZERS.items()}
    return kernels
