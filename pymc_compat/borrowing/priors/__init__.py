"""Parametric priors: conjugate mixtures and maximum-entropy densities."""
