"""Entropies and divergences, exact or from draws."""
