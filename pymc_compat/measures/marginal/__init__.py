"""Compatibility and information gain of scalar parameters."""
