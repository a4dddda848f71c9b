"""Dichotomous dose-response models, and the benchmark dose averaged over them."""
