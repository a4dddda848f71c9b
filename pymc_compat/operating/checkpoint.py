"""A directory of completed batches, from which an interrupted run resumes.

Each file is JSON, states its own format version, and is written atomically. ``settings.json`` holds
the settings, digests of the data and the versions of the packages that make the draws. Each
``batch-N.json`` holds a digest of those settings and the outcomes of batch N: in version 1 as a
record per trial and rule, and in version 2 as a matrix (trial, rule) per field.
No file identifies a function; `execution` checks those.
"""

import hashlib
import json
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from pymc_compat._formatting import format_names
from pymc_compat._typing import FilePath
from pymc_compat.errors import InputError
from pymc_compat.io.atomic_write import write_atomically
from pymc_compat.operating.outcomes import Outcomes, create_outcomes

FORMAT_NAME, FORMAT_VERSION = "pymc_compat operating characteristics", 2
# Another version of one of these may give other posterior draws from the same seed.
NUMERICAL_PACKAGES = ("pymc_compat", "numba", "numpy", "nutpie", "pymc", "pytensor", "scipy")


class Checkpoint:
    """The completed batches of one run. Call `start` before `load` or `save`.

    Attributes
    ----------
    saved_settings : dict
        The settings of the saved run; empty if the checkpoint is new.
    version : int
        The format version of those settings.
    is_reproducible : bool
        Whether the installed packages wrote it, so that a replay gives the same draws.
    """

    def __init__(self, directory: FilePath) -> None:
        self.directory = Path(directory)
        if self.directory.is_file():
            raise InputError(f"checkpoint must be a directory, but {self.directory} is a file.")
        self._settings_path = self.directory / "settings.json"
        self.saved_settings: dict[str, Any] = {}
        self.version, self.is_reproducible = FORMAT_VERSION, True
        self._packages = {name: metadata.version(name) for name in NUMERICAL_PACKAGES}
        if self._settings_path.exists():
            document = _read_document(self._settings_path, "settings")
            self.saved_settings, self.version = document["settings"], document["version"]
            self.is_reproducible = document.get("packages") == self._packages

    def start(self, settings: Mapping[str, Any]) -> None:
        """Save the settings of a new run, or verify that they equal those of the saved run."""
        if not (saved := self.saved_settings):
            self.directory.mkdir(parents=True, exist_ok=True)
            _write_document(self._settings_path, settings=settings, packages=self._packages)
            self.saved_settings = dict(settings)
        elif changed := [key for key, value in settings.items() if saved.get(key) != value]:
            self.raise_mismatch(format_names(changed))

    def raise_mismatch(self, difference: str) -> NoReturn:
        """Refuse to resume."""
        raise InputError(
            f"The checkpoint {self.directory} is from other settings: it differs in {difference}. "
            "Restore them, or choose another directory."
        )

    def load(self, batch_index: int, shape: tuple[int, int]) -> Outcomes | None:
        """Return a batch's outcomes, of `shape` (trial, rule); None if it has not been saved."""
        if not (path := self._get_batch_path(batch_index)).exists():
            return None
        document = _read_document(path, "outcomes")
        message = f"{path} is damaged or from other settings. Delete it to recompute the batch."
        try:
            columns = document["outcomes"]
            if document["version"] == 1:
                columns = {k: [[x[k] for x in trial] for trial in columns] for k in columns[0][0]}
            shapes = {np.shape(values) for values in dict(columns).values()}
            outcomes = create_outcomes(shape, **columns)
        except (TypeError, ValueError, LookupError) as error:
            raise InputError(message) from error
        if shapes != {shape} or document.get("batch") != self._identify_batch(batch_index):
            raise InputError(message)
        return outcomes

    def save(self, batch_index: int, outcomes: Outcomes) -> None:
        """Write a completed batch's outcomes."""
        _write_document(
            self._get_batch_path(batch_index),
            batch=self._identify_batch(batch_index),
            outcomes={name: outcomes[name].tolist() for name in outcomes.dtype.names or ()},
        )

    def _identify_batch(self, batch_index: int) -> list[Any]:
        return [compute_digest(self.saved_settings), batch_index]

    def _get_batch_path(self, batch_index: int) -> Path:
        return self.directory / f"batch-{batch_index:05}.json"


def compute_digest(value: Any) -> str:
    """Hash nested mappings and sequences of arrays and scalars. Stored checkpoints depend on it."""
    return hashlib.sha256(repr(_describe_value(value)).encode()).hexdigest()


def _describe_value(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, Mapping):
        value = [part for item in value.items() for part in item]
    return ("", list(map(_describe_value, value))) if isinstance(value, list | tuple) else value


def _write_document(path: Path, **content: Any) -> None:
    document = {"format": FORMAT_NAME, "version": FORMAT_VERSION, **content}
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(document))


def _read_document(path: Path, required_key: str) -> dict[str, Any]:
    try:
        document: dict[str, Any] = json.loads(path.read_bytes())
        format_name, version, _ = document["format"], document["version"], document[required_key]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged, or is not part of a checkpoint. Delete it, or choose another "
            "directory."
        ) from error
    if format_name != FORMAT_NAME or version not in (1, FORMAT_VERSION):
        raise InputError(
            f"{path} is in version {version} of the checkpoint format, and this release reads "
            f"versions 1 to {FORMAT_VERSION}. Choose another directory."
        )
    return document
