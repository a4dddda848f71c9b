"""A wrapper that sends a user's function to worker processes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle


@dataclass(frozen=True)
class PicklableCallable:
    """A user's function, serialized with cloudpickle so that lambdas reach worker processes."""

    function: Callable[..., Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_callable, (cloudpickle.dumps(self.function),)


def _unpickle_callable(payload: bytes) -> PicklableCallable:
    return PicklableCallable(cloudpickle.loads(payload))
