"""PyMC models compiled as functions of an experimental design."""
