"""PyMC models as hypotheses."""
