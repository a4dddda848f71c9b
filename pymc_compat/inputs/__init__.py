"""Resolve inputs of any accepted form, and match their parameters by name and label."""
