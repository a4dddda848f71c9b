"""A PyMC or Bambi model whose observations, data and likelihood weights are inputs."""
