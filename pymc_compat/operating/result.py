"""The result of `operating_characteristics`."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_compat._formatting import format_estimate, format_names
from pymc_compat._validation import validate_probability
from pymc_compat.errors import InputError
from pymc_compat.operating.calibration import calibrate_rules
from pymc_compat.operating.estimates import STATISTICS, TrialSample
from pymc_compat.operating.scenario_table import COMPUTED_COLUMNS

MAX_DISPLAYED_COLUMNS, MAX_DISPLAYED_DIAGNOSES = 8, 10


@dataclass(frozen=True, eq=False, repr=False)
class OperatingCharacteristics:
    """The outcome of each borrowing rule in each scenario's trials.

    Attributes
    ----------
    trials : DataFrame
        By scenario, rule and trial: its ``weight`` in the scenario (1 / `n_trials`, or the
        probability of an enumerated outcome), the ``truth``, whether the trial ``rejected``, the
        posterior ``probability`` of the first claim and whether the ``other_criteria_met``, the
        ``estimate`` with its interval ``lower`` to ``upper``, ``a0``, whether the fit ``failed``,
        and its ``diagnosis``. ``reversal_rate`` is the probability that Monte Carlo error reversed
        the decision; for a decision function it is measured only on data that recur. Trials with
        the same ``fit`` use the same posterior draws. ``shared`` says that those were reweighted
        from another trial's, as in version 1 checkpoints. ``shared_mcse_*`` is the part of an MCSE
        that all trials have in common.
    scenarios : DataFrame
        The true values (their means, if they are drawn), the target's as ``truth``, and the
        ``drift``. For a decision given as a statement, ``null``: whether its claim is false, so
        that a rejection is a type I error. If any true values are drawn, ``assurance``.
    data : dict
        The current data, by scenario and variable, with a leading axis of trials.
    settings : dict
        ``n_trials`` is None if the outcomes were enumerated.
    designs : DataFrame
        By scenario, a description of each ``pm.Data`` of the current trial that differs between
        scenarios, such as its size.
    description : dict
        Records for reports: the ``model``, the sizes of its ``data``, the values of its short
        arrays as ``constants``, and the ``rules``.
    """

    trials: pd.DataFrame
    scenarios: pd.DataFrame
    data: Mapping[Any, Mapping[str, Any]]
    settings: Mapping[str, Any]
    designs: pd.DataFrame
    description: Mapping[str, Sequence[Mapping[str, Any]]]

    @property
    def is_enumerated(self) -> bool:
        """Whether the trials are all possible outcomes, and not a simulated sample."""
        return self.settings["n_trials"] is None

    def summary(self) -> pd.DataFrame:
        """Return a row for each scenario and rule.

        The columns are ``rejection_rate``, ``bias``, ``rmse``, ``coverage`` and the mean ``a0``,
        each with its ``mcse_``; the numbers of trials that ``failed`` or were ``doubtful``; and
        ``diagnosis``. A failed trial counts as neither rejecting nor covering, and has no estimate
        to add to the other columns. The errors of both rates include the whole weight of the failed
        trials, and the rates are NaN if all failed. A doubtful trial has a diagnosis, and counts
        like any other.
        """
        level, ci_prob = self.settings["level"], self.settings["ci_prob"]
        rows = {key: x.summarize(level, ci_prob) for key, x in self._split_trials().items()}
        index = pd.MultiIndex.from_tuples(rows, names=["scenario", "rule"])
        diagnoses = pd.Series([row["diagnosis"] for row in rows.values()], index, dtype=object)
        return pd.DataFrame(rows.values(), index).assign(diagnosis=diagnoses)

    def calibrate_threshold(
        self, max_type1_error: float = 0.025, null: Hashable | Iterable[Hashable] | None = None
    ) -> pd.DataFrame:
        """Find each rule's threshold that holds the type I error to a cap, and its power there.

        The threshold replaces the level of the statement's first criterion. Nothing is fitted
        again, so each trial's probability keeps its Monte Carlo error, which is least near the
        original level.

        Parameters
        ----------
        max_type1_error : float
            The cap on the greatest rejection rate over the null scenarios.
        null : list of scenario labels, optional
            By default, the scenarios in which the claim is false.

        Returns
        -------
        DataFrame
            A row for each other scenario and rule: the ``threshold``, the greatest ``type1_error``
            that it attains, the ``power``, and ``power_no_borrowing``: that of the rule with weight
            0 at the same type I error. For discrete data, that one is interpolated between
            attainable errors. Each rate has its ``mcse_``, and there is a ``diagnosis``.
        """
        cap = validate_probability(max_type1_error, "max_type1_error")
        if self.settings["level"] is None:
            raise InputError(
                "calibrate_threshold needs a decision given as a statement, such as "
                "'P(effect < 0) > 0.975'. A function has no threshold."
            )
        labels = list(self.scenarios.index)
        if null is None:
            null = self.scenarios.index[self.scenarios["null"]]
        names = list(null) if isinstance(null, Iterable) and not isinstance(null, str) else [null]
        if not names or any(name not in labels or isinstance(name, bool) for name in names):
            raise InputError(
                f"null must be one or more scenario labels, not {names!r}. "
                f"Choose from {format_names(map(repr, labels))}."
            )
        designs, tables = self.label_designs(), []
        # A threshold belongs to one design, so each is calibrated on its own null scenarios.
        for design in designs.unique():
            if not (design_null := [name for name in names if designs[name] == design]):
                raise InputError(f"null must include a scenario of the design with {design}.")
            samples: dict[str, dict[Any, TrialSample]] = {}
            for (scenario, rule), sample in self._split_trials().items():
                if designs[scenario] == design:
                    samples.setdefault(rule, {})[scenario] = sample
            tables.append(calibrate_rules(samples, design_null, cap))
        return pd.concat(tables)

    def label_designs(self, exclude: Collection[str] = ()) -> pd.Series:
        """Return text such as ``"n = 50"`` by scenario, without the data named in `exclude`."""
        table = self.designs.drop(columns=list(exclude), errors="ignore")
        labels = [
            ", ".join(f"{name} = {table.at[scenario, name]}" for name in table)
            for scenario in table.index
        ]
        return pd.Series(labels, table.index)

    def label_rates(self) -> pd.Series:
        """Return what the rejection rate of each scenario is called."""
        labels = pd.Series("rejection rate", self.scenarios.index)
        if "null" in self.scenarios:
            labels[:] = np.where(self.scenarios["null"], "type I error", "power")
        if "assurance" in self.scenarios:
            labels[self.scenarios["assurance"] & (labels != "type I error")] = "assurance"
        return labels

    def _split_trials(self) -> dict[Any, TrialSample]:
        groups = self.trials.groupby(["scenario", "rule"], sort=False)
        return {key: TrialSample.from_table(trials, self.is_enumerated) for key, trials in groups}

    def __repr__(self) -> str:
        table, settings = self.summary(), self.settings
        formatted = pd.DataFrame(
            {
                name: list(map(format_estimate, table[name], table[f"mcse_{name}"], strict=True))
                for name in STATISTICS
            },
            table.index,
        ).join(table[["failed", "doubtful"]])
        diagnoses = table["diagnosis"][table["diagnosis"].astype(bool)][:MAX_DISPLAYED_DIAGNOSES]
        method, error = f"{settings['n_trials']} simulated trials a scenario", "a simulation error"
        if self.is_enumerated:
            method, error = "All outcomes enumerated", "the error of the posterior draws"
        return "\n".join(
            [
                f"{method}. Rejection: {settings['decision']}.",
                f"Posterior mean and {100 * settings['ci_prob']:g}% interval of "
                f"{settings['target']}. Each ± is {error}.",
                "",
                self._format_scenarios(),
                "",
                formatted.to_string(),
                *(f"{scenario}, {rule}: {text}" for (scenario, rule), text in diagnoses.items()),
            ]
        )

    def _format_scenarios(self) -> str:
        """Tabulate the true values that differ between scenarios, and what a rejection means."""
        table = self.scenarios.drop(columns=list(COMPUTED_COLUMNS), errors="ignore")
        table = table.loc[:, table.nunique() > 1]
        table[list(self.designs)] = self.designs
        table[self.settings["target"]] = self.scenarios["truth"]
        if "null" in self.scenarios:
            table["rejection_rate is"] = self.label_rates()
        return str(table.to_string(float_format="{:.3g}".format, max_cols=MAX_DISPLAYED_COLUMNS))
