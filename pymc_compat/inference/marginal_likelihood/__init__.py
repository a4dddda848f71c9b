"""Marginal likelihoods of many data sets under one prior, which is known by its draws."""
