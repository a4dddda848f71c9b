"""Comparison of many studies."""
