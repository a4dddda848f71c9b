"""Compile a model once and fit it many times."""
