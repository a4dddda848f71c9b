"""The Bayesian linear model, in which every quantity is exact."""
