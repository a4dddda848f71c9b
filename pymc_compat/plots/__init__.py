"""Figures from results; no statistics of their own."""
