"""Classes of curves as Gaussian processes."""
