"""Power priors: at a fixed weight, over a grid of weights, and with a prior on the weight."""
