"""Arrays in, arrays out: density ranking, partitions, entropies and Monte Carlo error."""
