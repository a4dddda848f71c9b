"""The only package that uses PyTensor graph tools, nutpie, or PyMC and Bambi internals."""
