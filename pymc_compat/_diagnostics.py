"""Diagnostics: a code, its values and a severity, rendered as text only for display.

A check declares a `DiagnosticCode` and calls it to report a finding. Results carry a `Diagnosis`,
which is the text of the public ``diagnosis`` field and also retains its `Diagnostic` records.
Code branches on those records, never on the text.

>>> LOW_ESS = DiagnosticCode("low_ess", Severity.WARNING, "ESS is {ess:.0f}")
>>> diagnosis = combine_diagnoses([LOW_ESS(ess=87.2).with_context(" in other"), NO_DIAGNOSIS])
>>> print(diagnosis)
ESS is 87 in other
>>> diagnosis.has_code(LOW_ESS), diagnosis.has_failure
(True, False)
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


class Severity(IntEnum):
    """The consequence of a diagnostic for the estimate that carries it."""

    NOTE = 0  # The estimate is valid; the diagnostic explains how to interpret it.
    WARNING = 1  # The estimate or its MCSE may be inaccurate.
    FAILURE = 2  # The estimate does not exist, or its fit failed a check. It supports no verdict.


@dataclass(frozen=True)
class DiagnosticCode:
    """One kind of finding. `template` is a ``str.format`` string over the finding's values."""

    name: str
    severity: Severity
    template: str

    def __call__(self, **values: Any) -> Diagnosis:
        """Return a diagnosis that holds one diagnostic with these values."""
        return Diagnosis([Diagnostic(self, values)])


@dataclass(frozen=True)
class Diagnostic:
    """One finding. `prefix` and `suffix` name the input or the quantity that it applies to."""

    code: DiagnosticCode
    values: Mapping[str, Any]
    prefix: str = ""
    suffix: str = ""

    def __str__(self) -> str:
        return f"{self.prefix}{self.code.template.format_map(self.values)}{self.suffix}"


class Diagnosis(str):
    """The distinct diagnostics of one estimate, as a string that is empty if there are none.

    NumPy, pandas and xarray convert string subclasses to plain text unless the dtype is
    ``object``: build columns with `to_diagnosis_array`, and pass ``dtype=object`` to pandas.
    """

    diagnostics: tuple[Diagnostic, ...]

    def __new__(cls, diagnostics: Iterable[Diagnostic] = ()) -> Self:
        """Render the diagnostics, without those whose text repeats."""
        by_text = {str(diagnostic): diagnostic for diagnostic in diagnostics}
        diagnosis = super().__new__(cls, "; ".join(by_text))
        diagnosis.diagnostics = tuple(by_text.values())
        return diagnosis

    def __reduce__(self) -> tuple[Any, ...]:
        return Diagnosis, (self.diagnostics,)

    @property
    def has_failure(self) -> bool:
        """Whether any diagnostic has `Severity.FAILURE`."""
        return any(item.code.severity is Severity.FAILURE for item in self.diagnostics)

    def has_code(self, *codes: DiagnosticCode) -> bool:
        """Return whether any diagnostic has one of `codes`."""
        return any(item.code in codes for item in self.diagnostics)

    def with_context(self, suffix: str = "", *, prefix: str = "") -> Diagnosis:
        """Return a copy with `prefix` and `suffix` around the text of every diagnostic."""
        return Diagnosis(
            replace(item, prefix=prefix + item.prefix, suffix=item.suffix + suffix)
            for item in self.diagnostics
        )


NO_DIAGNOSIS = Diagnosis()
# Text without a code: an exception's message, or a diagnosis that was read from a file.
FREE_TEXT = DiagnosticCode("free_text", Severity.WARNING, "{text}")

# Codes that more than one package reports or tests for. The others are beside their checks.
CONSTANT = DiagnosticCode("constant", Severity.FAILURE, "constant")
FEW_EFFECTIVE_DRAWS = DiagnosticCode("few_effective_draws", Severity.WARNING, "few effective draws")
CHAINS_DISAGREE = DiagnosticCode("chains_disagree", Severity.WARNING, "chains disagree")
UNCERTAIN_GAIN_SIGN = DiagnosticCode("uncertain_gain_sign", Severity.NOTE, "sign of gain uncertain")


def to_diagnosis(text: str) -> Diagnosis:
    """Return a `Diagnosis` unchanged, and wrap any other text as one `FREE_TEXT` diagnostic."""
    if isinstance(text, Diagnosis):
        return text
    return FREE_TEXT(text=str(text)) if text else NO_DIAGNOSIS


def combine_diagnoses(diagnoses: Iterable[str]) -> Diagnosis:
    """Merge diagnoses in order, without empty or repeated ones."""
    diagnostics = [item for text in diagnoses if text for item in to_diagnosis(text).diagnostics]
    return Diagnosis(diagnostics) if diagnostics else NO_DIAGNOSIS


def to_diagnosis_array(diagnoses: Iterable[Diagnosis]) -> NDArray[np.object_]:
    """Return a one-dimensional array that retains the diagnostics of its elements."""
    return np.fromiter(diagnoses, dtype=object)
