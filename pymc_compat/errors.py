"""The errors and the warning that the package raises."""


class CompatError(Exception):
    """Base class of every error that this package raises intentionally."""


class InputError(CompatError, ValueError):
    """An argument, a file or a set of draws cannot be used as given."""


class MatchError(InputError):
    """The parameters of two fits cannot be paired by name and label."""


class ModelError(InputError):
    """A PyMC model does not match the draws, or does not support the requested analysis."""


class EstimationError(CompatError, ValueError):
    """The draws cannot support the estimate that was requested."""


class CompatWarning(UserWarning):
    """A diagnostic that cannot be attached to a row of a result."""
