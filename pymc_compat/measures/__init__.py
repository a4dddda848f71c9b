"""The public statistics and the summary table."""
