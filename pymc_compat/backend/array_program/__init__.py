"""Evaluate a PyTensor graph over data sets and points with NumPy, without compiling it."""
