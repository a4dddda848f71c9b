"""Importance sampling, tempered SMC, MBAR and bridge sampling on arrays."""
