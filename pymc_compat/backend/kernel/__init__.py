"""The log kernel of a fit, from its PyMC model or from a function that the user supplies."""
