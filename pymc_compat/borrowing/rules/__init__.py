"""Borrowing rules: from a weighted model and a batch of trials to their posteriors."""
