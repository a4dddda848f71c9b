from .errors import CompatError as CompatError
from .errors import CompatWarning as CompatWarning
from .errors import EstimationError as EstimationError
from .errors import InputError as InputError
from .errors import MatchError as MatchError
from .errors import ModelError as ModelError
from .inputs.fit import Fit as Fit
from .measures.estimate import Estimate as Estimate
