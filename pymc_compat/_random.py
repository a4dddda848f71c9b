"""Seeds derived from a job's key, and so independent of execution order and worker."""

import numpy as np

from pymc_compat._typing import RandomSeed
from pymc_compat.errors import InputError

# Integers from this value up are used as root seeds unchanged. A derived seed is uniform on
# [0, 2**63), so it is below this value with probability 2**-31.
MIN_ROOT_SEED = 2**32


def derive_root_seed(random_seed: RandomSeed) -> int:
    """Convert `random_seed` to the integer from which all other seeds are derived.

    The conversion is idempotent, so a recorded root seed reproduces its run.

    >>> derive_root_seed(derive_root_seed(1)) == derive_root_seed(1)
    True
    """
    if isinstance(random_seed, int | np.integer) and int(random_seed) >= MIN_ROOT_SEED:
        return int(random_seed)
    try:
        generator = np.random.default_rng(random_seed)
    except (TypeError, ValueError) as error:
        raise InputError(
            "random_seed must be a non-negative integer, a NumPy Generator or None, "
            f"not {random_seed!r}."
        ) from error
    return int(generator.integers(2**63))


def get_recorded_seed(random_seed: RandomSeed, root_seed: int) -> int:
    """Return `random_seed` if it is an integer, and otherwise `root_seed`."""
    return int(random_seed) if isinstance(random_seed, int | np.integer) else root_seed


def create_generator(random_seed: RandomSeed) -> np.random.Generator:
    """Return a generator seeded with the root seed of `random_seed`."""
    return np.random.default_rng(derive_root_seed(random_seed))


def derive_child_seed(seed: int, *key: int) -> int:
    """Return the seed of the job named by `key`, independent of those of other keys.

    >>> derive_child_seed(1, 0, 5) == derive_child_seed(1, 0, 5) != derive_child_seed(1, 5, 0)
    True
    """
    return derive_root_seed(np.random.SeedSequence(seed, spawn_key=key))
