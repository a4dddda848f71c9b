"""Each group of rows of one model, compared with the rest."""
