"""Joint densities, estimated from draws or exactly normal."""
