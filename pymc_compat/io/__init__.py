"""File readers and atomic writes."""
