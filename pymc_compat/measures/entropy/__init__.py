"""Entropies and divergences."""
