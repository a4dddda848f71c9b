"""`PowerSweep`: the result of `power_sweep`.

Loading and summarizing a saved sweep must not import PyMC, so the methods that need the model
import their dependencies locally.
"""

import os
import warnings
from dataclasses import fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base import rcParams

from pymc_compat._diagnostics import NO_DIAGNOSIS, UNCERTAIN_GAIN_SIGN, combine_diagnoses
from pymc_compat._formatting import (
    DisplayParts,
    format_names,
    format_table,
    render_html,
    render_text,
)
from pymc_compat._random import derive_child_seed, derive_root_seed
from pymc_compat._typing import FilePath, FloatArray, RandomSeed
from pymc_compat._validation import (
    validate_alpha,
    validate_cell_probabilities,
    validate_number,
    validate_power_weights,
    validate_probability,
)
from pymc_compat.backend.sampling.chains import SamplerSettings
from pymc_compat.borrowing.decisions import parse_statement
from pymc_compat.borrowing.sweep.greatest_gain import (
    NEAR_DISCONTINUITY,
    GreatestGain,
    find_gain_maximum,
    format_diagnosis_lines,
)
from pymc_compat.borrowing.sweep.pooled_draws import PooledDraws
from pymc_compat.borrowing.sweep.record import JOINT_TARGET, Description, SweepRecord
from pymc_compat.borrowing.sweep.table import SweepTabulator
from pymc_compat.borrowing.sweep.tipping_point import TippingPoint, locate_tipping_point
from pymc_compat.errors import CompatWarning, EstimationError, InputError, ModelError

if TYPE_CHECKING:
    from pymc_compat.borrowing.sweep.swept_model import SweptModel

N_DISPLAYED_WEIGHTS = 5


class PowerSweep:
    """A model's posterior as a function of the weight of its historical data; see `power_sweep`.

    It stores the draws of its anchors, so other cells or intervals need no further sampling.

    Attributes
    ----------
    settings : dict
        The arguments of `power_sweep`. ``random_seed`` is an integer that reproduces the sweep.
    """

    def __init__(self, record: SweepRecord, model: SweptModel | None = None) -> None:
        self.settings: dict[str, Any] = record.settings
        self._record, self._model = record, model
        self._pooled = PooledDraws(record)
        self._tabulator = SweepTabulator(self._pooled)
        self._table_cache: dict[tuple[Any, ...], pd.DataFrame] = {}

    @property
    def a0(self) -> FloatArray:
        """The weights, in increasing order."""
        return self._record.a0

    @property
    def anchors(self) -> FloatArray:
        """The weights at which the model was sampled."""
        return self._record.anchor_a0

    @property
    def targets(self) -> list[str]:
        """The label of each parameter, and ``"joint"`` if the sweep had ``joint=True``."""
        return self._record.targets

    @property
    def compatibility(self) -> pd.DataFrame:
        """Whether the current data alone and the historical data alone agree, by parameter.

        The columns are those of `summary`. They are NaN, with the reason in ``diagnosis``, where
        one of the two posteriors does not exist.
        """
        return self._record.compatibility

    @property
    def model_terms(self) -> pd.DataFrame:
        """The priors and likelihoods, as text. It is empty if a saved sweep lacks them."""
        return pd.DataFrame(self._description.get("model"))

    @property
    def data_sizes(self) -> pd.DataFrame:
        """The rows of each study, their total weight, and any binomial trials and events."""
        return pd.DataFrame(self._description.get("data"))

    def summary(
        self,
        *,
        n_cells: int | None = None,
        alpha: float | None = None,
        ci_prob: float | None = None,
        n_current: float | None = None,
    ) -> pd.DataFrame:
        """Tabulate every parameter at every weight.

        Parameters
        ----------
        n_cells, alpha : optional
            The parameters of the gain; by default those of the sweep.
        ci_prob : float, optional
            The probability of the equal-tailed interval; ArviZ's ``stats.ci_prob`` by default.
        n_current : float, optional
            The size of the current study, which adds the column ``equivalent_n``.

        Returns
        -------
        DataFrame
            Indexed by (parameter, a0), and unrounded. ``gain`` is against a0 = 0, in percent.
            ``precision_ratio`` is the variance at a0 = 0 over the variance at the row's a0, and
            ``borrowed_share`` is its excess over 1 as a fraction of that at a0 = 1.
            ``equivalent_n`` is the number of further current observations that would add as much
            precision. ``ess`` and ``pareto_k`` describe the importance weights.
        """
        probs, alpha = self._resolve_gain_settings(n_cells, alpha)
        return self._get_table(self.a0, probs, alpha, ci_prob, n_current)

    def max_gain(
        self, target: str, *, n_cells: int | None = None, alpha: float | None = None
    ) -> GreatestGain:
        """Find the weight that maximizes the gain of one parameter, or of ``"joint"``.

        Only weights at which the gain is positive beyond Monte Carlo error count, and the answer
        is 0 if there are none. It is not a recommendation: a weight chosen from the current data
        does not by itself control type I error.
        """
        if not isinstance(target, str) or target not in self.targets:
            is_joint = str(target) == JOINT_TARGET
            hint = " Sweep with joint=True for the joint gain." if is_joint else ""
            raise InputError(
                f"target must be one of {format_names(self.targets)}, not {target!r}.{hint}"
            )
        probs, alpha = self._resolve_gain_settings(n_cells, alpha)
        if diagnosis := self._tabulator.diagnose_undefined_gain(target):
            raise InputError(f"{target!r} has no gain ({diagnosis}); choose another target.")
        a0 = np.union1d(self.a0, 0)
        gain = self._tabulator.estimate_gain(target, a0, probs, alpha)
        maximum = find_gain_maximum(a0, gain, len(probs))
        table = self._get_table(a0, probs, alpha).xs(maximum.a0, level="a0")
        discontinuity = NEAR_DISCONTINUITY() if maximum.is_near_discontinuity else NO_DIAGNOSIS
        return GreatestGain(
            target,
            maximum.a0,
            float(gain.value[maximum.grid_index]),
            float(gain.mcse[maximum.grid_index]),
            maximum.a0_range,
            maximum.is_near_discontinuity,
            table,
            combine_diagnoses([discontinuity, table.loc[target, "diagnosis"]]),
        )

    def find_tipping_point(self, decision: str, *, ci_prob: float | None = None) -> TippingPoint:
        """Find the weights at which a decision changes, with their Monte Carlo ranges.

        The search covers the range of `a0`, including the values between its weights.

        Parameters
        ----------
        decision : str
            A statement about the sweep's parameters, such as ``"P(effect < 0) > 0.975"`` or
            ``"P(treated - control < 0.04) >= 0.95"``.
        ci_prob : float, optional
            The probability of the estimand's interval in the table, as in `summary`.
        """
        statement = parse_statement(decision, self._record.parameters)
        return locate_tipping_point(statement, self._pooled, _resolve_ci_prob(ci_prob))

    def posterior(
        self, a0: float | GreatestGain, *, draws: int | None = None, random_seed: RandomSeed = None
    ) -> xr.DataTree:
        """Sample the posterior at one weight, with every mode in proportion to its mass.

        `draws` and `random_seed` default to those of the sweep. Deterministics with one value per
        observation are omitted, unless the sweep selected them. A fit that fails its checks raises
        `EstimationError`.
        """
        weights = validate_power_weights(a0.a0 if isinstance(a0, GreatestGain) else a0)
        if len(weights) > 1:
            raise InputError(f"a0 must be a single weight, not {a0!r}.")
        if self._model is None:
            raise InputError("A loaded sweep cannot sample; load it with from_netcdf(path, model).")
        settings = SamplerSettings(
            **{field.name: self.settings[field.name] for field in fields(SamplerSettings)}
        )
        if draws is not None:
            settings = replace(settings, draws=draws)
        settings.validate_size(self._model.scalar_count)
        seed = derive_root_seed(
            self.settings["random_seed"] if random_seed is None else random_seed
        )
        weight = weights.item()
        sampler = self._model.create_sampler([weight], derive_child_seed(seed, 2), settings)
        fit = sampler((weight, 1.0))
        if fit.failed:
            raise EstimationError(f"The fit at a0={weight:g} failed its checks: {fit.diagnosis}.")
        if fit.diagnosis:
            message = f"The fit at a0={weight:g} has {fit.diagnosis}."
            warnings.warn(message, CompatWarning, stacklevel=2)
        tree = self._model.to_datatree(fit, settings.chains)
        tree.attrs |= {"a0": weight, "diagnosis": str(fit.diagnosis)}
        return tree

    def to_netcdf(self, path: FilePath) -> None:
        """Save everything but the model. An existing file is replaced atomically."""
        record = self._record
        if self._model is not None:
            signature = self._model.compute_signature(record.probe_points)
            record = record.with_model(signature, self._description)
        record.write(path)

    @classmethod
    def from_netcdf(cls, path: FilePath, model: Any = None) -> Self:
        """Load a sweep. Only `posterior` needs `model`.

        A model whose priors, likelihoods or data differ from those that were swept is rejected.
        """
        record = SweepRecord.read(path)
        if model is None:
            return cls(record)

        from pymc_compat.borrowing.sweep.swept_model import SweptModel

        if (swept := SweptModel.restore(model, record)) is None:
            raise ModelError(
                f"model is not the one that was swept in {os.fspath(path)!r}: its variables, "
                "priors or data differ. Restore them, load without a model, or sweep again."
            )
        return cls(record, swept)

    def __repr__(self) -> str:
        return render_text(self._build_display())

    def _repr_html_(self) -> str:
        return render_html(self._build_display())

    @cached_property
    def _description(self) -> Description:
        return self._record.description if self._model is None else self._model.describe()

    def _resolve_gain_settings(
        self, n_cells: int | None = None, alpha: float | None = None
    ) -> tuple[FloatArray, float]:
        """Return the cell probabilities and alpha, with the sweep's settings as defaults."""
        probs = validate_cell_probabilities(
            self.settings["n_cells"] if n_cells is None else n_cells
        )
        return probs, validate_alpha(self.settings["alpha"] if alpha is None else alpha, probs)

    def _get_table(
        self,
        a0: FloatArray,
        probs: FloatArray,
        alpha: float,
        ci_prob: float | None = None,
        n_current: float | None = None,
    ) -> pd.DataFrame:
        """Return a copy of the cached table, with ``equivalent_n`` if `n_current` is known."""
        ci_prob = _resolve_ci_prob(ci_prob)
        if n_current is None:
            n_current = self.settings["n_current"]
        else:
            n_current = validate_number(n_current, "n_current", above=0)
        key = a0.tobytes(), len(probs), alpha, ci_prob
        if key not in self._table_cache:
            self._table_cache[key] = self._tabulator.build_table(a0, probs, alpha, ci_prob)
        table = self._table_cache[key].copy()
        if n_current is not None:
            equivalent_n = n_current * (table["precision_ratio"] - 1)
            table.insert(table.columns.get_loc("ess"), "equivalent_n", equivalent_n)
        return table

    def _build_display(self) -> DisplayParts:
        probs, alpha = self._resolve_gain_settings()
        compatibility = self.compatibility
        formats = {"compat": ".1f", "compat_expected": ".1f", "conflict_p": "p"}
        parts: list[str | pd.DataFrame] = [
            f"Power prior on {format_names(self.settings['historical'])}: {len(self.a0)} weights "
            f"from {len(self.anchors)} fits; K = {len(probs)}, α = {alpha:.3g}",
            "\nCurrent data alone against historical data alone",
            format_table(compatibility, formats).replace("nan", "NaN"),
            *format_diagnosis_lines(compatibility),
            "\nInformation gain against a0 = 0, in percent",
            *self._format_gains(),
        ]
        if self.settings["joint_over"]:
            parts.append(f"joint is over {format_names(self.settings['joint_over'])}")
        if diagnoses := [diagnosis for diagnosis in self._record.anchor_diagnoses if diagnosis]:
            parts.append(f"Doubtful fits: {format_names(diagnoses)}")
        return parts

    def _format_gains(self) -> DisplayParts:
        """Yield the gains at evenly spaced weights, and a footnote if any sign is uncertain."""
        displayed_a0 = select_displayed_weights(self.a0)
        rows = self.summary().loc[pd.MultiIndex.from_product([self.targets, displayed_a0])]
        has_code = [diagnosis.has_code(UNCERTAIN_GAIN_SIGN) for diagnosis in rows["diagnosis"]]
        is_sign_uncertain = (rows["gain"] != 0) & np.array(has_code)
        gains = rows["gain"].map("{:.3g}".format).replace("nan", "NaN")
        cells = np.reshape(gains + np.where(is_sign_uncertain, "?", " "), (-1, len(displayed_a0)))
        yield pd.DataFrame(cells, self.targets, [f"a0={a0:g} " for a0 in displayed_a0])
        if is_sign_uncertain.any():
            yield f"? {UNCERTAIN_GAIN_SIGN()}"


def select_displayed_weights(a0: FloatArray) -> FloatArray:
    """Return up to `N_DISPLAYED_WEIGHTS` of `a0`, at evenly spaced indices."""
    indices = np.linspace(0, len(a0) - 1, N_DISPLAYED_WEIGHTS).round().astype(int)
    return np.unique(a0[indices])


def _resolve_ci_prob(ci_prob: float | None) -> float:
    return validate_probability(
        rcParams["stats.ci_prob"] if ci_prob is None else ci_prob, "ci_prob"
    )
