"""Error rates of borrowing rules, from simulated trials."""
