"""Atomic file writes."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pymc_compat.errors import InputError


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    target = Path(path)
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {target}: there is no directory {target.parent}.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".pymc-compat-") as directory:
        temporary_path = Path(directory) / target.name
        yield temporary_path
        temporary_path.replace(target)
