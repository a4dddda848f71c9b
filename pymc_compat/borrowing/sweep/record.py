"""The stored result of a sweep's sampling, and its netCDF format.

Version 1 of the format has the coordinates ``parameter``, ``anchor`` (the sampled weights) and
``a0`` (the reported weights), and these variables:

- ``draws`` (parameter, anchor, sample): each anchor's draws, chain after chain; NaN if it failed.
- ``log_likelihood`` (anchor, sample): the historical log likelihood at those draws; 0 if it failed.
- ``trouble`` (anchor): the text of each anchor's convergence diagnosis.
- ``historical_only`` (parameter): whether only the historical data depend on the parameter.
- ``censored_above`` (parameter), optional: the limit at which the table censors the draws.
- ``first_<column>`` (parameter): each of `COMPATIBILITY_COLUMNS`. ``mcse_conflict_p`` is optional.
- ``joint_score`` (fold, anchor, sample), optional: the joint log density at a0 = 0.
- ``signature`` (probe, density): the model's log densities at the probe points.
- ``rows_<index>`` (its own dimension), optional: a mask or the row weights of one term.

The attributes are JSON. ``settings`` and ``probes`` are required, and these are optional:

- ``diagnostics``: the codes behind the two variables of diagnosis text.
- ``roles``: the fields of `DataRoles`, with the name of a ``rows_<index>`` for each array.
- ``description``: the model's distributions and the sizes of its data.
"""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from pymc_compat._diagnostics import Diagnosis, Diagnostic, DiagnosticCode, Severity, to_diagnosis
from pymc_compat._typing import ArrayMapping, BoolArray, FilePath, FloatArray
from pymc_compat.errors import InputError
from pymc_compat.io.atomic_write import write_atomically

FORMAT_KEY, FORMAT_VERSION = "power_sweep_format", 1
COMPATIBILITY_STATISTICS = [
    "compat",
    "mcse_compat",
    "compat_expected",
    "conflict_p",
    "mcse_conflict_p",
]
COMPATIBILITY_COLUMNS = [*COMPATIBILITY_STATISTICS, "diagnosis"]
# The rows of two tables, by the keys "model" and "data".
type Description = Mapping[str, list[dict[str, Any]]]
JOINT_TARGET = "joint"
# Draws of this magnitude count as infinite: the MCSE of a variance takes their fourth power.
MAX_DRAW_MAGNITUDE = 1e50

CURRENT_ONLY = DiagnosticCode(
    "current_only", Severity.FAILURE, "not determined by the historical data alone"
)
HISTORICAL_ONLY = DiagnosticCode(
    "historical_only", Severity.FAILURE, "of the historical study alone"
)
NONFINITE_POOLED_DRAWS = DiagnosticCode(
    "nonfinite_pooled_draws", Severity.FAILURE, "infinite or NaN draws"
)


@dataclass(frozen=True, eq=False)
class SweepRecord:
    """Typed access to a dataset in the stored format."""

    dataset: xr.Dataset

    @classmethod
    def create(
        cls,
        *,
        a0: FloatArray,
        anchor_a0: Sequence[float],
        parameters: Sequence[str],
        draws: FloatArray,
        log_likelihood: FloatArray,
        anchor_diagnoses: Sequence[Diagnosis],
        is_historical_only: BoolArray,
        censoring_limits: FloatArray,
        compatibility: pd.DataFrame,
        joint_scores: FloatArray | None,
        settings: Mapping[str, Any],
        probe_points: Sequence[ArrayMapping],
        roles: Mapping[str, Any],
    ) -> Self:
        """Arrange the results of sampling under their stored names."""
        diagnoses = {"trouble": anchor_diagnoses, "first_diagnosis": compatibility["diagnosis"]}
        variables = {
            "draws": (("parameter", "anchor", "sample"), draws),
            "log_likelihood": (("anchor", "sample"), log_likelihood),
            "trouble": ("anchor", list(map(str, anchor_diagnoses))),
            "historical_only": ("parameter", is_historical_only),
            "censored_above": ("parameter", censoring_limits),
            **{
                f"first_{name}": ("parameter", compatibility[name].to_numpy())
                for name in COMPATIBILITY_STATISTICS
            },
            "first_diagnosis": ("parameter", list(map(str, compatibility["diagnosis"]))),
        }
        if joint_scores is not None:
            variables["joint_score"] = (("fold", "anchor", "sample"), joint_scores)

        def store_rows(values: Any) -> str:
            name = f"rows_{len(variables)}"
            variables[name] = (f"{name}_index", values)
            return name

        metadata = {
            "roles": _map_row_arrays(roles, store_rows),
            "settings": settings,
            "probes": probe_points,
            "diagnostics": {
                key: [list(map(asdict, diagnosis.diagnostics)) for diagnosis in column]
                for key, column in diagnoses.items()
            },
        }
        attrs = {key: json.dumps(value, default=to_json_value) for key, value in metadata.items()}
        coords = {"parameter": list(parameters), "anchor": list(anchor_a0), "a0": a0}
        return cls(xr.Dataset(variables, coords, attrs))

    @classmethod
    def read(cls, path: FilePath) -> Self:
        """Load a record; raise `InputError` if the file has another format or version."""
        path = os.fspath(path)
        try:
            dataset = xr.load_dataset(path, engine="h5netcdf")
        except (OSError, ValueError) as error:
            raise InputError(f"{path!r} cannot be read as netCDF: {error}") from error
        version = dataset.attrs.get(FORMAT_KEY)
        if version is None:
            raise InputError(f"{path!r} is not a saved sweep; write one with PowerSweep.to_netcdf.")
        if version != FORMAT_VERSION:
            raise InputError(
                f"{path!r} has format version {version}, and this release reads {FORMAT_VERSION}. "
                "Load it with the release that wrote it."
            )
        return cls(dataset)

    def write(self, path: FilePath) -> None:
        """Save atomically."""
        dataset = self.dataset.assign_attrs({FORMAT_KEY: FORMAT_VERSION})
        with write_atomically(path) as temporary_path:
            dataset.to_netcdf(temporary_path, engine="h5netcdf")

    def with_model(self, signature: FloatArray, description: Description) -> Self:
        """Return a copy that identifies and describes the model."""
        dataset = self.dataset.assign(signature=(("probe", "density"), signature))
        return type(self)(dataset.assign_attrs(description=json.dumps(description)))

    @property
    def a0(self) -> FloatArray:
        """The reported weights, in increasing order."""
        return np.array(self.dataset["a0"])

    @property
    def anchor_a0(self) -> FloatArray:
        """The sampled weights, in increasing order. The first is 0 and the last is 1."""
        return np.array(self.dataset["anchor"])

    @cached_property
    def parameters(self) -> list[str]:
        """The label of each scalar parameter."""
        return list(map(str, self.dataset["parameter"].to_numpy()))

    @property
    def targets(self) -> list[str]:
        """The parameters, followed by `JOINT_TARGET` if there are joint scores."""
        return self.parameters + ([] if self.joint_scores is None else [JOINT_TARGET])

    @property
    def draws(self) -> FloatArray:
        """The draws, of shape (parameter, anchor, sample)."""
        return self.dataset["draws"].to_numpy()

    @property
    def log_likelihood(self) -> FloatArray:
        """The historical log likelihood, of shape (anchor, sample)."""
        return self.dataset["log_likelihood"].to_numpy()

    @property
    def is_historical_only(self) -> BoolArray:
        """For each parameter, whether only the historical data depend on it."""
        return self.dataset["historical_only"].to_numpy()

    @property
    def censoring_limits(self) -> FloatArray:
        """The limit above which each parameter is censored; infinite if it is not."""
        if "censored_above" not in self.dataset:
            return np.full(len(self.parameters), np.inf)
        return self.dataset["censored_above"].to_numpy()

    @property
    def joint_scores(self) -> FloatArray | None:
        """The joint log density at a0 = 0, of shape (fold, anchor, sample), if it was requested."""
        if "joint_score" not in self.dataset:
            return None
        return self.dataset["joint_score"].to_numpy()

    @property
    def compatibility(self) -> pd.DataFrame:
        """The comparison of the two studies, with `COMPATIBILITY_COLUMNS`."""
        index = pd.Index(self.parameters, name="parameter")
        stored = [name for name in COMPATIBILITY_STATISTICS if f"first_{name}" in self.dataset]
        columns = {name: self.dataset[f"first_{name}"].to_numpy() for name in stored}
        if "mcse_conflict_p" not in columns:
            # This is the binomial error of twice a proportion of the draws.
            variances = columns["conflict_p"] * (2 - columns["conflict_p"])
            columns["mcse_conflict_p"] = np.sqrt(variances / self.dataset.sizes["sample"])
        diagnoses = pd.Series(self._read_diagnoses("first_diagnosis"), index, dtype=object)
        return pd.DataFrame(columns, index).assign(diagnosis=diagnoses)

    @cached_property
    def anchor_diagnoses(self) -> list[Diagnosis]:
        """The convergence diagnosis of each anchor, naming its a0."""
        return [
            diagnosis.with_context(f" at a0={a0:g}")
            for a0, diagnosis in zip(self.anchor_a0, self._read_diagnoses("trouble"), strict=True)
        ]

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments of `power_sweep`."""
        return dict(json.loads(self.dataset.attrs["settings"]))

    @property
    def roles(self) -> dict[str, Any] | None:
        """The fields of the sweep's `DataRoles`, if they are stored."""
        if "roles" not in self.dataset.attrs:
            return None
        fields = _map_row_arrays(
            json.loads(self.dataset.attrs["roles"]), lambda name: self.dataset[name].to_numpy()
        )
        return fields | {name: tuple(fields[name]) for name in ("current", "ambiguous")}

    @property
    def description(self) -> Description:
        """The description of the model; empty if it is not stored."""
        return dict(json.loads(self.dataset.attrs.get("description", "{}")))

    @property
    def probe_points(self) -> list[dict[str, Any]]:
        """Values of the free variables at which `signature` is evaluated."""
        return list(json.loads(self.dataset.attrs["probes"]))

    @property
    def signature(self) -> FloatArray:
        """The saved model's log densities at `probe_points`. Only a loaded record has them."""
        return self.dataset["signature"].to_numpy()

    def _read_diagnoses(self, key: str) -> list[Diagnosis]:
        if "diagnostics" not in self.dataset.attrs:
            return [to_diagnosis(text) for text in self.dataset[key].to_numpy()]
        column = json.loads(self.dataset.attrs["diagnostics"])[key]
        return [Diagnosis(_decode_diagnostic(**fields) for fields in row) for row in column]


def _map_row_arrays(roles: Mapping[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    def convert_terms(terms: Mapping[str, Any]) -> dict[str, Any]:
        return {term: None if rows is None else convert(rows) for term, rows in terms.items()}

    studies = {study: convert_terms(terms) for study, terms in roles["studies"].items()}
    return {**roles, "studies": studies, "row_weights": convert_terms(roles["row_weights"])}


def _decode_diagnostic(code: Mapping[str, Any], **fields: Any) -> Diagnostic:
    severity = Severity(code["severity"])
    return Diagnostic(DiagnosticCode(code["name"], severity, code["template"]), **fields)


def to_json_value(value: Any) -> Any:
    """Convert an array or scalar to built-in types. Non-numeric values become strings."""
    array = np.asarray(value)
    return array.tolist() if array.dtype.kind in "biufU" else array.astype(str).tolist()
