"""Measures of several parameters jointly, and estimators based on the log kernel."""
